"""Reading shell text well enough to see which programs it starts. Nothing is run or expanded."""

import re
from dataclasses import dataclass, field

_LONGEST = 500_000
_TOKEN = re.compile(
    r"""(?P<space>[ \t]+|\\\n|\#[^\n]*)
    | <<(?!<)-?[ \t]*['"\\]?(?P<document>[\w.-]+)['"]?
    | (?P<redirect>\d?(?:<<<|>>?&?|&>>?|<&?))
    | (?P<end>[\n;&|()`]|\$\()
    | (?P<word>(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|\$(?!\()|[^\s'"\\;&|()<>`$])++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.DOTALL)
_BEFORE_A_PROGRAM = re.compile(
    r"\w+=.*|-.*|\d+[smh]?|[!{]|if|then|elif|else|do|while|until|time|exec|env|sudo|nohup|nice|timeout|xargs", re.DOTALL
)


@dataclass
class Step:
    """One simple command."""

    words: list[str] = field(default_factory=list)
    """The program and its arguments, without quotes."""
    inputs: list[str] = field(default_factory=list)
    """The text of its here-documents and here-strings."""
    files: list[str] = field(default_factory=list)
    """The targets of its redirections."""


def steps_of(text: str) -> list[Step]:
    """Return the simple commands in `text`, in order, whether or not a condition would skip them."""
    text = text[:_LONGEST]
    steps, position, redirect = [Step()], 0, ""
    open_documents: list[tuple[Step, str]] = []
    while token := _TOKEN.match(text, position):
        position, step = token.end(), steps[-1]
        if token["document"]:
            open_documents.append((step, token["document"]))
        elif token["redirect"]:
            redirect = token["redirect"]
        elif token["word"]:
            _add_word(step, _QUOTED.sub(_unquoted, token["word"]), redirect)
            redirect = ""
        elif token["end"]:
            steps.append(Step())
        while token["end"] == "\n" and open_documents:
            position = _read_document(text, position, *open_documents.pop(0))
    return [step for step in steps if step.words]


def _add_word(step: Step, word: str, redirect: str) -> None:
    if redirect == "<<<":
        step.inputs.append(word)
    elif redirect:
        step.files.append(word)
    elif step.words or not _BEFORE_A_PROGRAM.fullmatch(word):
        step.words.append(word)


def _read_document(text: str, start: int, step: Step, delimiter: str) -> int:
    end = re.compile(rf"^\t*{re.escape(delimiter)}$", re.MULTILINE).search(text, start)
    if end is None:
        step.inputs.append(text[start:])
        return len(text)
    step.inputs.append(text[start : end.start()])
    return end.end()


def _unquoted(found: re.Match[str]) -> str:
    if found[2] is not None:
        return re.sub(r'\\(["\\$`])', r"\1", found[2])
    return found[1] or found[3] or ""
