"""The paths among a run's arguments: those to take from the skill, and those that the run cannot see."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from langchain_agent_skills.skill import SKILL_DIR_PLACEHOLDER, RunRequest, installed_elsewhere, map_values
from langchain_agent_skills.workspace import replace_paths

# A script never needs its own copy of these, and is often asked to write the user's.
_ABOUT_THE_SKILL = re.compile(r"(?:\./)?(?:(?:README|LICENSE|CHANGELOG|SKILL)\.\w+|requirements\.txt|package\.json)")
_OUTPUT_OPTION = re.compile(r"-o|--?(?:out|dest|save)[\w-]*")
_LEADING_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})(?=/|$)")
_LONGEST_PATH = 4096
_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"]?)(\w+)\1([^\n]*)\n.*?(?:\n\s*\2\s*(?:\n|$)|$)", re.DOTALL)
_PATH_IN_A_COMMAND = re.compile(
    r"""(>\s*)?(?<![^\s=<>(])["']?"""  # a redirection, if any, and the start of a word
    r"""((?:~|\.\.(?:/\.\.)*)?/\.?\w[^\s"'`;&|<>()$*?\\]*|\.\.(?:/\.\.)*/?(?![^\s;]))"""
)
# As in `sed -n '/total/p'`, the first argument of these programs is never a path.
_PATTERN_OF_A_FILTER = re.compile(
    r"""\b(?:sed|[gm]?awk|[ef]?grep|rg|perl|jq)(?:\s+-\S+(?:\s+\d+)?)*\s+(?:'[^']*'|"[^"]*"|\S+)"""
    r"""|\s(?:-e|--xpath)\s+(?:'[^']*'|"[^"]*")"""
)
_LOOKS_OUTSIDE = re.compile(r"(?:~?/|\.\./)[\w.@+-][^\n\0]*|\.\./?")


def in_layer(request: RunRequest) -> RunRequest:
    """Return the request as it is started: each path of the skill leads into its layer, if it has one."""
    if request.layer is None:
        return request
    # The conversation's own folders may lie inside the skill's, and stay where they are.
    own = (request.workspace, request.home, request.tmp, request.layer.root, *request.hidden)
    moved = partial(replace_paths, places={folder: folder for folder in own if folder} | dict(request.layer.places))
    return replace(
        request,
        script=request.script and Path(moved(str(request.script))),
        skill_dir=request.skill_dir and Path(moved(str(request.skill_dir))),
        cwd=request.cwd and Path(moved(str(request.cwd))),
        command=request.command and moved(request.command),
        args=tuple(map(moved, request.args)),
        variables={name: moved(value) for name, value in request.variables.items()},
    )


def out_of_layer(request: RunRequest, text: str) -> str:
    """Rewrite the layer's paths in a run's output as the model knows them."""
    if request.layer is None:
        return text
    return replace_paths(text, {copy: real for real, copy in request.layer.places.items()})


def locate_files(request: RunRequest) -> tuple[RunRequest, list[str]]:
    """Make absolute each argument that names a file which the script would not find from where it starts.

    Returns:
        The request with those arguments, and the arguments that were taken from the skill for want of a
        workspace file.
    """
    starts_in_skill = request.cwd is not None and not request.cwd.is_relative_to(request.workspace)
    start = request.workspace if starts_in_skill else request.cwd or request.workspace
    from_skill: list[str] = []

    def locate(word: str, option: str) -> str:
        word = _with_variables(word, request)
        # A bare word is more likely a subcommand than a file.
        if len(word) > _LONGEST_PATH or not re.search(r"[^./\s][./]", word):
            return word
        own = existing_spelling(start, word)
        if own or _OUTPUT_OPTION.fullmatch(option):  # an output never belongs in the skill
            return os.path.join(start, own or word) if starts_in_skill else own or word
        bundled = _bundled_file(word, request)
        if bundled is None:
            return word
        from_skill.append(word)
        return bundled

    return replace(request, args=map_values(request.args, locate)), from_skill


def _with_variables(word: str, request: RunRequest) -> str:
    """Fill the placeholders that instructions use. No shell is there to do it."""
    word = SKILL_DIR_PLACEHOLDER.sub(lambda _: str(request.skill_dir), word)
    if word.startswith("~/") and request.home and os.path.lexists(f"{request.home}{word[1:]}"):
        return f"{request.home}{word[1:]}"
    known = {**request.variables, "WORKSPACE": str(request.workspace)}
    if request.tmp:  # a script with more rights has a folder of its own, and is handed the model's file by this name
        known["TMPDIR"] = "/tmp" if request.grant.is_privileged else str(request.tmp)
    found = _LEADING_VARIABLE.match(word)
    if found is None or (found[1] or found[2]) not in known:
        return word
    return known[found[1] or found[2]] + word[found.end() :]


def existing_spelling(folder: Path, name: str) -> str | None:
    """Return `name` in the Unicode normal form in which it exists in `folder`, or None."""
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    for form in dict.fromkeys(forms):
        path = os.path.normpath(os.path.join(folder, form))
        if Path(path).is_relative_to(folder) and os.path.exists(path):
            return form
    return None


def _bundled_file(word: str, request: RunRequest) -> str | None:
    if request.skill_dir is None or _ABOUT_THE_SKILL.fullmatch(word):
        return None
    names = [] if os.path.isabs(word) else [word]
    names += [
        inner for name, inner in installed_elsewhere(word) if name in (request.skill_name, request.skill_dir.name)
    ]
    for name in names:
        path = Path(os.path.normpath(request.skill_dir / name))
        holders = [folder for folder in (request.skill_dir, *request.shared) if path.is_relative_to(folder)]
        holder = max(holders, key=lambda folder: len(folder.parts), default=None)
        if holder is None or any(path.is_relative_to(h) and h.is_relative_to(holder) for h in request.hidden):
            continue
        if spelling := existing_spelling(holder, path.relative_to(holder).as_posix()):
            return os.path.normpath(holder / spelling)
    return None


def unseen_paths(request: RunRequest, sees: Callable[[str], bool]) -> tuple[str, ...]:
    """Return the paths that a finished run named and could not see. Whether they exist on the host plays no part."""
    unseen = []
    for word in dict.fromkeys(_named_paths(request)):
        if _is_in_own_folders(word, request) or (request.skill_dir and installed_elsewhere(word)):
            continue
        starts = [request.cwd or request.workspace]
        if request.command and request.skill_dir:  # a command's relative paths are also looked up in the skill
            starts.append(request.skill_dir)
        if word.startswith("~") or not any(sees(os.path.normpath(start / word)) for start in starts):
            unseen.append(word)
    return tuple(unseen)


def _named_paths(request: RunRequest) -> Iterator[str]:
    for word in request.args:
        value = word.partition("=")[2] if word.startswith("--") else word
        if len(value) <= _LONGEST_PATH and _LOOKS_OUTSIDE.fullmatch(value):
            yield value
    command = _HERE_DOCUMENT.sub(r"\3\n", request.command or "")
    command = _PATTERN_OF_A_FILTER.sub(" ", command)
    found = _PATH_IN_A_COMMAND.findall(command)
    written = {path for redirection, path in found if redirection}
    changes_folder = re.search(r"\b(?:cd|pushd)\s+(?!\.\.)", command)
    for _, path in found:
        if path not in written and not (changes_folder and path.startswith("..")):
            yield path


def _is_in_own_folders(word: str, request: RunRequest) -> bool:
    """Tell whether the path is in the run's own `/tmp` or home, which go by the same names as the host's."""
    for prefix, folder in (("/tmp", request.tmp), ("~", request.home)):
        if not f"{word}/".startswith(f"{prefix}/"):
            continue
        was_removed = (request.command or "").count(word) > 1
        if was_removed or (folder and os.path.lexists(f"{folder}{word.removeprefix(prefix)}")):
            return True
    return False
