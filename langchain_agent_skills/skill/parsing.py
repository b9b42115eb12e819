"""Reading a `SKILL.md` as people really write it. Every repair is reported."""

import codecs
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml
from frontmatter.default_handlers import YAMLHandler

from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.samples import fenced_blocks

MAX_SKILL_FILE_BYTES = 10_000_000
MAX_FRONT_MATTER_BYTES = 100_000
MAX_NAME_CHARACTERS = 64
MAX_DESCRIPTION_CHARACTERS = 1024

_MAX_DEPTH = 50
_MAX_DIAGNOSTICS = 20
_MAX_ALIAS_GROWTH = 4
_OPENING_BYTES = 20_000
_ADD_FRONT_MATTER = "Start it with `name:` and `description:` between two `---` lines."
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_FENCE: Any = re.compile(rb"^-{3,}[ \t]*$", re.MULTILINE)
_HANDLER: Any = YAMLHandler(_FENCE)
_PREAMBLE = re.compile(rb"(?:\s+|<!--.*?-->|#[^\n]*)*+", re.DOTALL)
_ENTRY = re.compile(r"^([\w.-]+)[ \t]*:(?!//)(.*(?:\n(?![\w.-]+[ \t]*:(?!//)).*)*)", re.MULTILINE)
_UNQUOTED_WITH_HASH = re.compile(r"^description[ \t]*:\s+[^\s\"'>|#][^\n]*?(?:\n[ \t][^\n]*?)*?[ \t]#", re.MULTILINE)
_TAGGED = re.compile(r"\ndescription: +[&!]")
_PASTED_SPACES = str.maketrans({"\t": "  ", "\xa0": " "})
_COLON = rb"[ \t]*(?::|\xef\xbc\x9a)"  # or the full-width one of a Chinese or Japanese keyboard
# `Name:` and `Description:` are left out, since prose starts lines with them too.
_KNOWN_KEY = re.compile(rb"^(?:name|description|(?i:disable[-_ ]?model[-_ ]?invocation))" + _COLON, re.MULTILINE)
_FENCED_FIELDS = re.compile(rb"-+[ \t]*\n(?i:name|description)" + _COLON + rb".*\n(?:.+\n)*?---")
_TYPED_KEY = re.compile(r"^([A-Za-z][A-Za-z0-9_ -]{0,40})(:|\uff1a[ \t\xa0\u3000]*)", re.MULTILINE)
_NO_SEPARATORS = str.maketrans("", "", "-_ ")
_NOT_PROSE = re.compile(
    r"<!--.*?(?:-->|\Z)|^ {0,3}#{1,6} [^\n]*|^[^\n]+\n===+$|^[-*_ ]{3,}$|^\[?!\[[^\n]*", re.S | re.M
)
_VALID_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")

Parsed = tuple[Skill | None, list[Diagnostic]]
Warn = Callable[[str, str, str], None]
IGNORED = "This library does not act on"
"""How the one diagnostic for all of them starts."""

_FIELDS = ("hooks", "context", "agent", "model", "effort", "paths")
_KEYS = (
    *("name", "description", "license", "compatibility", "metadata", "allowed-tools", "version", "tags", "keywords"),
    *("when_to_use", "disable-model-invocation", "user-invocable", "arguments", "argument-hint", *_FIELDS),
)
_KEY_BY_LETTERS = {key.translate(_NO_SEPARATORS): key for key in _KEYS}
_RIGHT_SPELLINGS = frozenset((*_KEYS, "when-to-use"))
_INLINE_COMMAND = re.compile(rb"(?<![^\s(])!`[^`\s][^`\n]*`|^[ \t]*```![ \t]*$", re.MULTILINE)


class _UnusableError(Exception):
    """The file cannot be a skill. Its two arguments are the cause and the fix."""


def read_skill(file: str | Path, folder: Path | None = None) -> Parsed:
    """Read the skill that `file` describes. Its `folder` is the file's own unless given."""
    content = _content(file)
    if isinstance(content, Diagnostic):
        return None, [content]
    return parse_skill(content, file, folder)


def _content(file: str | Path) -> bytes | Diagnostic:
    try:
        with open(file, "rb", buffering=0) as stream:
            if os.fstat(stream.fileno()).st_size <= MAX_SKILL_FILE_BYTES:
                return stream.read()
    except OSError as error:
        return Diagnostic("error", f"Skipped: {error.strerror}.", "Make the file readable.", Path(file))
    message = f"Skipped: the file is over {MAX_SKILL_FILE_BYTES:,} bytes."
    return Diagnostic("error", message, "Move the bulk into resource files.", Path(file))


def parse_skill(data: bytes, file: str | Path, folder: Path | None = None) -> Parsed:
    """Parse the content of `file`. A file that cannot be used gives no skill and one error."""
    diagnostics: list[Diagnostic] = []
    folder = folder or Path(file).parent

    def warn(key: str, message: str, fix: str) -> None:
        if len(diagnostics) < _MAX_DIAGNOSTICS:
            diagnostics.append(Diagnostic("warning", message, fix, Path(file), _line_of(key, data)))

    try:
        data.decode()  # only to check it: the body stays bytes, which is how a skill holds it
        data = data.removeprefix(codecs.BOM_UTF8)
        if b"\r" in data:
            data = b"\n".join(data.splitlines())
        header, body = _split(data)
        fields = _fields(_mend_keys(header, warn), warn)
        description = _description(fields, body, warn)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return None, [Diagnostic("error", "Skipped: the file is not UTF-8.", "Save it as UTF-8.", Path(file), line)]
    except _UnusableError as error:
        return None, [Diagnostic("error", f"Skipped: {error.args[0]}.", error.args[1], Path(file), 1)]
    name = _name(fields, folder.name, warn)
    if not header:
        diagnostics.clear()
        message = "There is no front matter, so the folder's name and the first paragraph stand in."
        warn("name", message, _ADD_FRONT_MATTER)
    _report_ignored(fields, body, warn)
    return Skill(name, description, body.strip(), front_matter=fields, path=folder), diagnostics


def _line_of(key: str, data: bytes) -> int:
    found = re.search(b"^" + re.escape(key.encode()) + _COLON, data[: 2 * MAX_FRONT_MATTER_BYTES], re.MULTILINE)
    return data.count(b"\n", 0, found.start()) + 1 if found else 1


def _split(data: bytes) -> tuple[str, bytes]:
    """Return the front matter, which may be empty, and the instructions."""
    preamble = _PREAMBLE.match(data)
    start = preamble.end() if preamble else 0
    rest = data[start:]
    is_fenced = _HANDLER.detect(rest)
    if not is_fenced and (not data.strip() or _has_stray_fields(data)):
        cause = "the front matter is not at the top, between `---` lines" if data.strip() else "the file is empty"
        raise _UnusableError(cause, _ADD_FRONT_MATTER)
    is_rule_under_title = is_fenced and start > 0 and b"#" in data[:start] and not _KNOWN_KEY.search(rest)
    if not is_fenced or (is_rule_under_title and not _FENCED_FIELDS.match(rest)):
        return "", data
    try:
        header, body = _HANDLER.split(rest)
    except ValueError:
        raise _UnusableError("the front matter is never closed", "End it with a `---` line.") from None
    if len(header) > MAX_FRONT_MATTER_BYTES:
        cause = f"the front matter is over {MAX_FRONT_MATTER_BYTES:,} bytes"
        raise _UnusableError(cause, "Move the bulk into the body.")
    return header.decode(), body


def _has_stray_fields(data: bytes) -> bool:
    """Whether the first lines were meant as front matter. Loading without it could drop a rule such as who may load."""
    opening = data[:_OPENING_BYTES].strip().split(b"\n", 10)[:10]
    return _KNOWN_KEY.search(b"\n".join(opening)) is not None


def _mend_keys(header: str, warn: Warn) -> str:
    """Respell a known key that has other capitals or separators, and replace a full-width colon after a key."""
    present = {typed.rstrip() for typed, _ in _TYPED_KEY.findall(header)}
    if present <= _RIGHT_SPELLINGS and "\uff1a" not in header:
        return header

    def mended(match: re.Match[str]) -> str:
        typed, colon = match[1].rstrip(), match[2]
        key = _KEY_BY_LETTERS.get(typed.lower().translate(_NO_SEPARATORS))
        if key is None and " " in typed:  # a line of prose
            return match[0]
        if colon != ":":
            warn(typed, f"`{typed}` is followed by a full-width colon.", "Type `:` and a space.")
            colon = ": "
        if key is None or typed in _RIGHT_SPELLINGS:
            return typed + colon
        if key in present:
            warn(typed, f"`{typed}` does not count, because `{key}` is given too.", f"Keep only `{key}`.")
            return typed + colon
        present.add(key)
        warn(typed, f"`{typed}` was read as `{key}`.", f"Write `{key}`.")
        return key + colon

    return _TYPED_KEY.sub(mended, header)


def _fields(header: str, warn: Warn) -> dict[str, Any]:
    fields = _load(header) if header else {}
    if fields is None:
        # Read entry by entry, so that one broken value costs no other.
        fields = {}
        for key, raw in _ENTRY.findall(header):
            entry = _load(f"{key}: {raw.translate(_PASTED_SPACES)}")
            if entry is None or key not in entry:
                entry = {key: _as_text(raw)}
                warn(key, f"`{key}` is not valid YAML, so it was read as plain text.", "Put the value in quotes.")
            fields[key] = entry[key]
    return fields | _whole_description(header, fields, warn)


def _whole_description(header: str, fields: dict[str, Any], warn: Warn) -> dict[str, str]:
    """Undo YAML's reading of prose as a comment, a list, a mapping, an anchor or a tag."""
    parsed = fields.get("description")
    if parsed is None or (isinstance(parsed, str) and parsed and not _may_have_lost_text(header)):
        return {}
    text = _as_text(dict(_ENTRY.findall(header)).get("description", ""))
    if not text or text == parsed or re.fullmatch(r"\"\"|''", text):
        return {}
    warn("description", "YAML would drop part of `description`, so it was read as plain text.", "Put it in quotes.")
    return {"description": text}


def _may_have_lost_text(header: str) -> bool:
    has_hash = "#" in header and _UNQUOTED_WITH_HASH.search(header)
    return bool(has_hash or _TAGGED.search(header))


def _load(text: str) -> dict[str, Any] | None:
    """Return the mapping in `text`, or None if it is not valid or could grow without bound.

    Values are built from the parser's events, so that every scalar stays as typed, in half of `yaml.load`'s time.
    """
    items: list[Any] = []
    outer: list[list[Any]] = []
    anchors: dict[str | None, Any] = {}
    room_for_aliases = _MAX_ALIAS_GROWTH * len(text)
    try:
        for event in iter(_LOADER(text).get_event, None):
            if type(event) is yaml.ScalarEvent:
                items.append(event.value)
                if event.anchor:
                    anchors[event.anchor] = event.value
            elif isinstance(event, yaml.CollectionStartEvent) and len(outer) < _MAX_DEPTH:
                outer.append(items)
                items = []
            elif isinstance(event, yaml.CollectionEndEvent):
                value: Any = items
                if type(event) is yaml.MappingEndEvent:
                    value = dict(zip(items[::2], items[1::2], strict=True))
                items = outer.pop()
                items.append(value)
            elif isinstance(event, yaml.AliasEvent) and event.anchor in anchors and room_for_aliases > 0:
                items.append(anchors[event.anchor])
                room_for_aliases -= len(items[-1])
            elif isinstance(event, yaml.NodeEvent):  # nesting or aliases that could grow without bound
                return None
    except (yaml.YAMLError, TypeError):
        return None
    return items[0] if len(items) == 1 and isinstance(items[0], dict) else None


def _as_text(raw: str) -> str:
    lines = [line for line in raw.split("\n") if not line.startswith("#")]
    text = " ".join(" ".join(lines).split())
    text = re.sub(r"^[>|][+-]?(?: |$)", "", text)
    # Quotes around the whole text are YAML's. One that closes early, as in `"A" or "B"`, is part of the prose.
    quoted = re.fullmatch(r"([\"'])(.+)\1", text)
    if quoted is None:
        return text
    quote, inner = quoted.groups()
    closes_early = re.match(rf"[^{quote}]*[^\s{quote}]{quote}[\s,]", inner)
    return text if closes_early else inner


def _one_line(value: Any) -> str:
    text = value.strip() if isinstance(value, str) else ""
    return text if text.isprintable() and "  " not in text else " ".join(text.split())


def _first_paragraph(body: bytes) -> str:
    """The first paragraph of prose, or else the first heading, within a description's length."""
    opening = body[:_OPENING_BYTES].decode(errors="ignore")
    for block in reversed(list(fenced_blocks(opening))):
        opening = f"{opening[: block.start]}\n{opening[block.end :]}"
    paragraphs = [part.strip() for part in re.split(r"\n[ \t]*\n", _NOT_PROSE.sub("\n", opening))]
    paragraphs = [part for part in paragraphs if part and not part.startswith("|")]
    paragraphs += re.findall(r"^#+ (.*)", opening, re.MULTILINE)
    text = _one_line(re.sub(r"(?m)^> ?", "", paragraphs[0])) if paragraphs else ""
    return text if len(text) <= MAX_DESCRIPTION_CHARACTERS else text[: MAX_DESCRIPTION_CHARACTERS - 1] + "…"


def _description(fields: dict[str, Any], body: bytes, warn: Warn) -> str:
    description = _one_line(fields.get("description"))
    if not description:
        fix = "Add `description:` with what it does and when to use it."
        description = _first_paragraph(body)
        if not description:
            raise _UnusableError("there is no description, and no text to stand in for one", fix)
        warn("description", "There is no description, so the first paragraph stands in.", fix)
    if len(description) > MAX_DESCRIPTION_CHARACTERS:
        message = f"The description has {len(description):,} characters."
        warn("description", message, f"Shorten it to {MAX_DESCRIPTION_CHARACTERS:,}.")
    return description


def _report_ignored(fields: dict[str, Any], body: bytes, warn: Warn) -> None:
    keys = ignored_fields(fields)
    ignored = ["`context` (unless the toolkit has `subagents=`)" if key == "context" else f"`{key}`" for key in keys]
    if has_inline_commands(body):
        ignored.append("commands written as !`command` (unless the toolkit has `workspace_tools=True`)")
    if ignored:
        fix = "Have the instructions say what must be done, so that the model does it."
        warn(keys[0] if keys else "name", f"{IGNORED} {', '.join(ignored)}.", fix)


def _name(fields: dict[str, Any], folder_name: str, warn: Warn) -> str:
    name = _one_line(fields.get("name"))
    if not name:
        warn("name", "There is no name, so the folder's is used.", f"Add `name: {folder_name}`.")
        return folder_name.strip() or "skill"
    if not _VALID_NAME.fullmatch(name) or name != name.lower() or len(name) > MAX_NAME_CHARACTERS:
        fix = f"Use up to {MAX_NAME_CHARACTERS} lowercase letters, digits and single hyphens."
        warn("name", f"The name {name!r} is outside the specification.", fix)
    elif name != folder_name:
        warn("name", f"The name {name!r} differs from the folder's, {folder_name!r}.", "Rename one of them.")
    return name


def ignored_fields(front_matter: Mapping[str, Any]) -> list[str]:
    """Return the front matter's keys that drive another client."""
    return [key for key in _FIELDS if front_matter.get(key)]


def has_inline_commands(instructions: bytes) -> bool:
    """Whether the text expects the output of a command in its place, as with !`git status`."""
    return (b"!`" in instructions or b"`!" in instructions) and _INLINE_COMMAND.search(instructions) is not None
