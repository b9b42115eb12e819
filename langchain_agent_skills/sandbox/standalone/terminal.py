"""What a terminal would show of a text: no control codes, and only the last frame of what is drawn again."""

import re

_ROWS = 100
"""How far back a program can move to draw again."""
_LONGEST_ROW = 20_000
_SEQUENCE = r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]"
_STRING = r"\x1b[\]PX^_][^\x07\x1b\n]{0,4096}"  # a window's title, or the address of a link
_MOVES = r"\x1b\[\d{0,4}[ABDFGJK]"
# Every code but those that move or erase. Tabs, line ends and page breaks are text.
_IGNORED = re.compile(
    rf"(?=[\x00-\x07\x0e-\x1f\x7f-\x9f])(?!{_MOVES})"
    rf"(?:{_SEQUENCE}|{_STRING}(?:\x07|\x1b\\)|\x1b[ -/]{{0,4}}[0-~]|.)"
)
_CONTROL = re.compile(r"[\x00-\x07\x0e-\x1f\x7f-\x9f]")
_UNFINISHED = re.compile(rf"(?:{_STRING}\x1b?|\x1b\[[0-?]{{0,64}}[ -/]{{0,4}}|\x1b[ -/]{{0,4}})\Z")
_MOVE = re.compile(rf"(\r|\x08|{_MOVES})")


class CodeFilter:
    """Drops the codes that change no text, such as colours. It holds back a code whose end is yet to come."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str, *, final: bool = False) -> str:
        """Take the next text, and return what is left of it."""
        text, self._held = self._held + text, ""
        if not _CONTROL.search(text):
            return text
        unfinished = None if final else _UNFINISHED.search(text, max(0, len(text) - 5000))
        if unfinished:
            text, self._held = text[: unfinished.start()], unfinished[0]
        return _IGNORED.sub("", text)


def without_moves(text: str) -> str:
    """Drop the codes that `CodeFilter` leaves, except carriage returns."""
    return re.sub(rf"\x08|{_MOVES}", "", text) if "\x1b" in text or "\b" in text else text


class Screen:
    """The rows that can still be drawn again. Unlike on a terminal, a short frame leaves nothing of a longer one."""

    def __init__(self) -> None:
        self._rows = [""]
        self._row = self._column = 0

    def feed(self, text: str) -> str:
        """Draw what a `CodeFilter` returned, and return the text that can no longer change."""
        text = text.replace("\r\n", "\n")
        has_moves = "\r" in text or "\b" in text or "\x1b" in text
        done: list[str] = []
        for number, part in enumerate(_MOVE.split(text) if has_moves else [text]):
            if number % 2:
                self._move(part)
            elif part:
                self._write(part, done)
        return "".join(done)

    def shown(self) -> str:
        """Return the text that `feed` has not returned yet."""
        return "\n".join(self._rows)

    def _write(self, text: str, done: list[str]) -> None:
        first, newline, text = text.partition("\n")
        self._put(first)
        while newline and self._row < len(self._rows) - 1:
            self._row, self._column = self._row + 1, 0
            first, newline, text = text.partition("\n")
            self._put(first)
        if newline:
            self._rows += text.rsplit("\n", _ROWS)
            done += [row + "\n" for row in self._rows[:-_ROWS]]
            del self._rows[:-_ROWS]
            self._row, self._column = len(self._rows) - 1, len(self._rows[-1])
        if self._column > _LONGEST_ROW:  # no frame is this long, and memory must stay bounded
            done.append("\n".join(self._rows[: self._row + 1]))
            self._rows[: self._row + 1] = [""]
            self._row = self._column = 0

    def _put(self, text: str) -> None:
        if text:
            self._rows[self._row] = self._rows[self._row][: self._column] + text
            self._column = len(self._rows[self._row])

    def _move(self, code: str) -> None:
        code = {"\r": "\x1b[G", "\b": "\x1b[D"}.get(code, code)
        number, action = int(code[2:-1] or 0), code[-1]
        steps = number or 1
        if action == "G":
            self._column = steps - 1
        elif action == "D":
            self._column = max(0, self._column - steps)
        elif action in "AF":
            self._row, self._column = max(0, self._row - steps), 0
        elif action == "B":
            self._row, self._column = min(len(self._rows) - 1, self._row + steps), 0
        elif action == "K":
            self._rows[self._row] = "" if number else self._rows[self._row][: self._column]
        elif number == 0:  # erases what is below. Clearing the whole screen would lose what was printed earlier.
            self._rows[self._row :] = [self._rows[self._row][: self._column]]
