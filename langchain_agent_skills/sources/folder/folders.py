"""One look at one folder: what it holds, and the time stamps that say when to look again."""

import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from langchain_agent_skills._util import WORKSPACE_SUFFIX, is_private
from langchain_agent_skills.skill import as_flag, is_environment, is_script, is_searched, parse_skill, read_skill_file
from langchain_agent_skills.sources.folder.plugins import MANIFESTS, is_within, plugins_in

Stamp = tuple[int, int, int, int] | None
Note = tuple[str, str, str, str, int | None]
"""The fields of a `Diagnostic`, in types that a snapshot can hold."""

_MAX_DEPTH = 200
_SECOND = 10**9
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND
_MANIFEST_HOLDERS = frozenset(name.partition("/")[0] for name in MANIFESTS)


def stamp(path: str) -> Stamp:
    """Return a value that changes when the file, or the folder's list of entries, does."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Look(NamedTuple):
    """What one folder holds. Every folder is given by its real path."""

    inputs: tuple[str, ...]
    """The paths that all this was read from."""
    signature: int
    """Their stamps, as one number."""
    subfolders: tuple[str, ...] = ()
    skill_file: str | None = None
    has_other_files: bool = False
    explicit_only: bool = False
    script: str | None = None
    """The name of a file that is a script, or would be one in a `scripts` folder."""
    links: tuple[tuple[str, str], ...] = ()
    """Each link, and where it leads."""
    plugins: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    notes: tuple[Note, ...] = ()

    def is_current(self) -> bool:
        """Tell whether a new look would find the same, without listing or reading anything."""
        return _signature(list(map(stamp, self.inputs))) == self.signature


def look_at(folder: str, *, is_root: bool, settle: bool, skill_file: str | None = None) -> Look:
    """List one folder.

    Args:
        folder: Its real path.
        is_root: Whether the user named it, so that it is searched even if it is a virtual environment.
        settle: Whether the stamps will be compared later, and so must be sure to show any further edit.
        skill_file: The file to take for its `SKILL.md`, when the user named one.
    """
    inputs = _Inputs(settle)
    inputs.add(folder)
    if folder.count(os.sep) > _MAX_DEPTH:
        inputs.note("error", f"Skipped: it is over {_MAX_DEPTH} folders deep.", "Move it up.", folder)
        return inputs.look()
    try:
        with os.scandir(folder) as listed:
            entries = sorted(listed, key=lambda entry: entry.name)
        if not is_root and is_environment([entry.name for entry in entries]):
            return inputs.look()
        return _sort_out(folder, entries, inputs, skill_file)
    except OSError as error:
        inputs.note("error", f"Skipped: {error.strerror}.", "Make the folder readable.", folder)
        return inputs.look()


def _signature(stamps: list[Stamp]) -> int:
    return hash(tuple([known or () for known in stamps]))  # the hash of None differs between processes


class _Inputs:
    """Gathers what a look depends on. Each stamp is taken before its file is read."""

    def __init__(self, settle: bool) -> None:
        self._settle = settle
        self._stamps: dict[str, Stamp] = {}
        self._notes: list[Note] = []

    def add(self, path: str) -> Stamp:
        known = self._stamps[path] = stamp(path)
        if known and self._settle:
            _outlast_tick(known[3])
        return known

    def note(self, level: str, message: str, fix: str, path: str) -> None:
        self._notes.append((level, message, fix, path, None))

    def look(self, **found: Any) -> Look:
        signature = _signature(list(self._stamps.values()))
        return Look(tuple(self._stamps), signature, notes=tuple(self._notes), **found)


def _outlast_tick(changed_at: int) -> None:
    """Wait out the file system clock's current tick, within which a second edit would leave the same stamp."""
    tick = _FINE_TICK if changed_at % _SECOND else _COARSE_TICK
    age = time.time_ns() - changed_at
    if 0 <= age < tick:
        time.sleep((tick - age) / _SECOND)


def _sort_out(folder: str, entries: list[os.DirEntry[str]], inputs: _Inputs, skill_file: str | None) -> Look:
    subfolders, files, links = [], [], {}
    for entry in entries:
        if not is_searched(entry.name):
            continue
        path = entry.path
        if entry.is_symlink():
            target = _follow(path, inputs)
            if target is None:
                continue
            path = links[entry.path] = target
        if entry.is_dir():
            subfolders.append(path)
        elif entry.is_file():
            if skill_file is None and entry.name.lower() == "skill.md":
                skill_file = entry.path
            else:
                files.append(entry.name)

    if skill_file in links and (original := _mirrored_folder(folder, links[skill_file], inputs)):
        return inputs.look(subfolders=(original,), links=((folder, original),))
    names = {entry.name for entry in entries}
    explicit_only = False
    if skill_file:
        inputs.add(skill_file)
        explicit_only = "agents" in names and _is_explicit_only(os.path.join(folder, "agents", "openai.yaml"), inputs)
    plugins = () if _MANIFEST_HOLDERS.isdisjoint(names) else _plugins(folder, inputs)
    return inputs.look(
        subfolders=tuple(subfolders),
        skill_file=skill_file,
        has_other_files=len(entries) > 1,
        explicit_only=explicit_only,
        script=_script(files),
        links=tuple(links.items()),
        plugins=plugins,
    )


def _follow(link: str, inputs: _Inputs) -> str | None:
    if inputs.add(link) is None:
        inputs.note("error", "Skipped: the link is broken or loops.", "Mend or remove it.", link)
        return None
    target = os.path.realpath(link)
    if any(part.endswith(WORKSPACE_SUFFIX) for part in Path(target).parts):
        return None
    return target


def _mirrored_folder(folder: str, linked_skill_file: str, inputs: _Inputs) -> str | None:
    """Return the skill's real folder, if `folder` holds nothing but links to its files, as Nix and stow install."""
    original, name = os.path.split(linked_skill_file)
    if name.lower() != "skill.md" or is_within(original, folder):
        return None
    pending = [(folder, original)]
    while pending:
        here, there = pending.pop()
        inputs.add(here)
        for name in os.listdir(here):
            mine, theirs = os.path.join(here, name), os.path.join(there, name)
            if is_private(name) or not is_searched(name):
                continue
            if os.path.isdir(mine) and not os.path.islink(mine):
                pending.append((mine, theirs))
            elif not (os.path.exists(mine) and os.path.exists(theirs) and os.path.samefile(mine, theirs)):
                return None
    return original


def _script(files: list[str]) -> str | None:
    candidates = [name for name in files if is_script(f"scripts/{name}") and not is_private(name)]
    return max(candidates, key=is_script, default=None)


def _is_explicit_only(policy_file: str, inputs: _Inputs) -> bool:
    """Read Codex's policy, with the same bounded and forgiving parser as front matter."""
    data = read_skill_file(policy_file) if inputs.add(policy_file) and os.path.isfile(policy_file) else None
    if data is None:
        return False
    lines = [line for line in data.decode("utf-8-sig", "replace").splitlines() if not line.startswith("---")]
    as_skill = "\n".join(["---", "description: policy", *lines, "---"])
    parsed, _ = parse_skill(as_skill.encode(), policy_file)
    policy = parsed.front_matter.get("policy") if parsed else None
    return isinstance(policy, dict) and as_flag(policy.get("allow_implicit_invocation")) is False


def _plugins(folder: str, inputs: _Inputs) -> tuple[tuple[str, str, tuple[str, ...]], ...]:
    for name in MANIFESTS:
        inputs.add(os.path.join(folder, name))
    plugins, unreadable = plugins_in(folder)
    for file, cause in unreadable.items():
        message = f"The manifest is not a JSON object, so none of its fields count: {cause}."
        inputs.note("warning", message, "Mend it.", file)
    return tuple((plugin.name, plugin.root, plugin.homes) for plugin in plugins)
