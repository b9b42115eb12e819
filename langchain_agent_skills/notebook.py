"""HTML for notebooks. Colours are inherited or translucent, so that it reads in light and dark themes."""

import base64
import csv
import html
import io
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from langchain_agent_skills._util import run_sync, sendable, shrink_image, sniff
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Grant, is_script

if TYPE_CHECKING:
    from langchain_agent_skills.agent import ScriptResult
    from langchain_agent_skills.skill import Diagnostic, Skill
    from langchain_agent_skills.thread import OutputFile

MAX_ROWS = 50
MAX_IMAGES = 4
MAX_PREVIEWS = 8
_PREVIEW_ROWS = 10
_PREVIEW_COLUMNS = 20
_PREVIEW_CHARACTERS = 3000
_DELIMITERS = {"text/csv": ",", "text/tab-separated-values": "\t"}
# A model wrote the page, so it runs no script and asks no host for anything.
_PAGE_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_IMAGE_BYTES = 10_000_000
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
_RULE = "1px solid rgba(128,128,128,.35)"
_CELL = f"text-align:left;vertical-align:top;padding:.35em 1.2em .35em 0;border-top:{_RULE}"
_TINTS = {"warning": "rgba(230,160,0,.3)", "error": "rgba(230,50,50,.3)"}


def skills_html(skills: Sequence["Skill"]) -> str:
    """Return a table of skills."""
    return _card(_count(len(skills), "skill"), _skill_table(skills))


def toolkit_html(
    skills: Callable[[], Sequence["Skill"]], diagnostics: Callable[[], Sequence["Diagnostic"]], settings: str
) -> str:
    """Return a toolkit's card. It shows the reason if the skills cannot be listed without a caller."""
    try:
        listed, found = skills(), diagnostics()
    except SkillError as error:
        return _card("SkillToolkit", _note(settings), _note(f"Its skills cannot be listed here. {error}"))
    problems = _details(_count(len(found), "diagnostic"), _diagnostic_table(found)) if found else ""
    return _card(f"SkillToolkit with {_count(len(listed), 'skill')}", _note(settings), _skill_table(listed), problems)


def skill_html(skill: "Skill") -> str:
    """Return a skill's card, with its files, rights and instructions."""
    try:
        instructions, files = run_sync(skill.read_instructions()), run_sync(skill.list_files())
    except (SkillError, OSError) as error:
        return _card(skill.name, _note(skill.description), _note(f"Its content cannot be read. {error}"))
    files = [name for name in files if name.lower() != "skill.md"]
    resources = [name for name in files if not is_script(name)]
    functions = [script.usage for script in skill.scripts.values()]
    facts = {
        "From": _text(skill.origin or (_place(skill.path) if skill.path else "code")),
        "Resources": _names([*skill.resources, *resources]),
        "Scripts": _names([*functions, *filter(is_script, files)]),
        "Granted": _names(_rights(skill.grant)),
    }
    body = f'<pre style="white-space:pre-wrap;margin:.5em 0;color:inherit">{_text(instructions, 20_000)}</pre>'
    return _card(
        skill.name,
        _note(skill.description),
        _table((label, value) for label, value in facts.items() if value),
        _details("Instructions", body) if instructions else "",
    )


def diagnostics_html(diagnostics: Sequence["Diagnostic"]) -> str:
    """Return a table of diagnostics, errors first."""
    return _card(_count(len(diagnostics), "diagnostic"), _diagnostic_table(diagnostics))


def workspace_html(thread_id: str, sizes: Mapping[str, int], read: Callable[[str], bytes]) -> str:
    """Return a workspace's card, with its files and first images. `read` must refuse links that lead out of it."""
    names = sorted(sizes)
    images = [name for name in names if name.lower().endswith(_IMAGE_SUFFIXES) and sizes[name] <= _MAX_IMAGE_BYTES]
    return _card(
        f"Workspace {thread_id!r} with {_count(len(names), 'file')}",
        _table((_code(name), _count(sizes[name], "byte")) for name in names[:MAX_ROWS]),
        _cut(len(names), MAX_ROWS, "file"),
        *(_figure(name, read) for name in images[:MAX_IMAGES]),
        _cut(len(images), MAX_IMAGES, "image"),
    )


def outputs_html(files: Sequence["OutputFile"]) -> str:
    """Return a card that lists files, and shows the first of those that can be shown."""
    return _card(_count(len(files), "file"), _files(files))


def result_html(result: "ScriptResult") -> str:
    """Return a run's card, with its output, what went wrong, and its files."""
    ending = "timed out" if result.timed_out else f"exit code {result.exit_code}"
    artifact = result.artifact
    return _card(
        f"{result.skill}: {result.script}",
        _note(f"{'Succeeded' if result.ok else f'Failed: {ending}'} in {artifact['duration']:.1f} s"),
        _preformatted(result.stdout),
        _note("stderr") + _preformatted(result.stderr) if result.stderr.strip() else "",
        *(_note(note) for note in (*artifact["notes"], artifact["hint"]) if note),
        _note(f"Held back: {', '.join(artifact['held'])}") if artifact["held"] else "",
        _files(result.files),
    )


def _files(files: Sequence["OutputFile"]) -> str:
    rows = ((_code(file.name), _text(f"{file.mime_type}, {_count(file.size, 'byte')}")) for file in files[:MAX_ROWS])
    previews = itertools.islice(filter(None, map(_preview, files[:MAX_ROWS])), MAX_PREVIEWS)
    return _table(rows) + _cut(len(files), MAX_ROWS, "file") + "".join(previews)


def _preview(file: "OutputFile") -> str:
    kind = file.mime_type
    if file.size > _MAX_IMAGE_BYTES or not (kind.startswith(("image/", "text/")) or kind == "application/json"):
        return ""
    try:
        data = file.read()
    except (SkillError, OSError) as error:
        return _note(str(error))
    if kind == "image/svg+xml":  # as an image, it runs no script
        return _image(file.name, kind, data)
    if kind.startswith("image/"):
        return _figure(file.name, lambda _: data)
    text = data.decode(sniff(data)[0] or "utf-8", errors="replace")
    if kind == "text/html":
        page = html.escape(f'<meta http-equiv="Content-Security-Policy" content="{_PAGE_POLICY}">{sendable(text)}')
        style = f"width:100%;height:25em;border:{_RULE};background:white"
        return f'{_note(file.name)}<iframe sandbox="" srcdoc="{page}" style="{style}"></iframe>'
    return _note(file.name) + (_sheet(text, _DELIMITERS[kind]) if kind in _DELIMITERS else _preformatted(text))


def _sheet(text: str, delimiter: str) -> str:
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    except csv.Error:
        return _preformatted(text)
    shown = rows[: _PREVIEW_ROWS + 1]
    lines = []
    for number, row in enumerate(shown):
        tag = "td" if number else "th"
        cells = "".join(f'<{tag} style="{_CELL}">{_text(cell, 200)}</{tag}>' for cell in row[:_PREVIEW_COLUMNS])
        lines.append(f"<tr>{cells}</tr>")
    table = f'<table style="border-collapse:collapse;color:inherit">{"".join(lines)}</table>'
    columns = max(map(len, shown), default=0)
    return table + _cut(len(rows), len(shown), "row") + _cut(columns, _PREVIEW_COLUMNS, "column")


def _preformatted(text: str) -> str:
    if not text.strip():
        return ""
    style = "white-space:pre-wrap;margin:.5em 0;color:inherit"
    shown = f'<pre style="{style}">{_text(text, _PREVIEW_CHARACTERS)}</pre>'
    return shown + _cut(len(text), _PREVIEW_CHARACTERS, "character")


def _skill_table(skills: Sequence["Skill"]) -> str:
    rows = ((_code(skill.name), _text(skill.description, 400)) for skill in skills[:MAX_ROWS])
    return _table(rows) + _cut(len(skills), MAX_ROWS, "skill")


def _diagnostic_table(diagnostics: Sequence["Diagnostic"]) -> str:
    def row(found: "Diagnostic") -> tuple[str, str]:
        style = f"background:{_TINTS[found.level]};padding:.1em .5em;border-radius:4px"
        place = _place(found.path) if found.path else ""
        if place and found.line:
            place += f":{found.line}"
        lines = [place and _code(place), _text(found.message), found.fix and f"<b>Fix:</b> {_text(found.fix)}"]
        return f'<span style="{style}">{found.level}</span>', "<br>".join(filter(None, lines))

    errors_first = sorted(diagnostics, key=lambda found: found.level != "error")
    return _table(map(row, errors_first[:MAX_ROWS])) + _cut(len(diagnostics), MAX_ROWS, "diagnostic")


def _rights(grant: Grant) -> list[str]:
    """Names only: a variable's value is a secret, and so may be the address after a package's name."""
    return [
        *(["network"] if grant.network else []),
        *(f"host {host}" for host in grant.hosts),
        *(f"package {re.split('[@:]', package)[0].strip()}" for package in grant.packages),
        *(f"npm package {package.partition(':')[0]}" for package in grant.npm),
        *(f"secret {name}" for name in grant.secrets),
        *(f"variable {name}" for name in (*grant.env, *grant.settings)),
        *(["a lasting home"] if grant.home else []),
        *(f"read {_place(path)}" for path in grant.read),
    ]


def _figure(name: str, read: Callable[[str], bytes]) -> str:
    try:
        data = read(name)
        image = shrink_image(data, sniff(data)[1])
    except (SkillError, OSError, ValueError):
        return _note(f"{name} cannot be shown as an image.")
    return _image(name, image.media_type, image.data)


def _image(name: str, media_type: str, data: bytes) -> str:
    source = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    style = "max-width:100%;max-height:30em;background:white"
    return f'{_note(name)}<img src="{source}" alt="{_text(name)}" style="{style}">'


def _card(title: str, *parts: str) -> str:
    style = f"border:{_RULE};border-radius:6px;padding:.7em 1em;max-width:60em;line-height:1.45;overflow-wrap:anywhere"
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}"><b>{_text(title)}</b>{"".join(parts)}</div>'


def _table(rows: Iterable[tuple[str, str]]) -> str:
    body = "".join(
        f'<tr style="background:none"><td style="{_CELL};width:1%"><div style="width:max-content;max-width:22em">'
        f'{label}</div></td><td style="{_CELL}">{value}</td></tr>'
        for label, value in rows
    )
    style = "border-collapse:collapse;table-layout:auto;width:100%;margin:.5em 0 0;font-size:inherit;color:inherit"
    return f'<table style="{style}">{body}</table>' if body else ""


def _details(summary: str, body: str) -> str:
    return f'<details style="margin-top:.4em"><summary style="cursor:pointer">{summary}</summary>{body}</details>'


def _names(names: Sequence[str]) -> str:
    return "<br>".join(map(_code, names[:MAX_ROWS])) + _cut(len(names), MAX_ROWS, "name")


def _cut(total: int, shown: int, noun: str) -> str:
    return _note(f"… and {_count(total - shown, f'more {noun}')}, not shown.") if total > shown else ""


def _note(text: str) -> str:
    return f'<div style="opacity:.8;margin:.3em 0">{_text(text)}</div>'


def _code(text: str) -> str:
    return f'<code style="background:none;color:inherit;padding:0">{_text(text, 300)}</code>'


def _text(text: str, limit: int = 1100) -> str:
    shown = text if len(text) <= limit else f"{text[:limit]}…"
    return html.escape(sendable(shown))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _place(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
