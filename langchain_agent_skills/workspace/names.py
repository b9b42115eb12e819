"""Which folder a name belongs to: the working folder, HOME (`~/x`) or the temporary folder (`/tmp/x`)."""

import os
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills._util import is_hidden
from langchain_agent_skills.workspace.events import BadNameError, HiddenError
from langchain_agent_skills.workspace.homes import own_folders_suffix
from langchain_agent_skills.workspace.paths import (
    AROUND,
    ATTACHMENTS,
    ATTACHMENTS_IN_A_PROJECT,
    WORK,
    WorkspacePaths,
    tree_of,
)
from langchain_agent_skills.workspace.tree import Tree

_AROUND_NAME = re.compile(r"(?P<home>~|\$HOME|\$\{HOME\})(/|$)|(/tmp|\$TMPDIR|\$\{TMPDIR\})(/|$)")
_SHOWN = {"home": "~", "tmp": "/tmp"}
_PLAIN_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u2009\u202f", " "))


@dataclass(frozen=True)
class Location:
    """A name without links, in one folder."""

    tree: Tree
    name: str
    prefix: str | None
    """What precedes the name in a version. None in a project, which has no versions."""

    @property
    def path(self) -> Path:
        """The real path."""
        return self.tree.root / self.name


def working_tree(paths: WorkspacePaths, project: Path | None) -> Tree:
    """Return the folder in which runs start."""
    return tree_of(paths, WORK) if project is None else Tree(project, is_ours=False)


def split(paths: WorkspacePaths, project: Path | None, name: str) -> tuple[str, str]:
    """Return `WORK`, `home` or `tmp`, and the rest of `name`. Real paths, as scripts print them, are understood."""
    if "\0" in name:
        raise BadNameError(name)
    around = paths.machine / AROUND
    if around in Path(name).parents:
        folder, *rest = Path(name).relative_to(around).parts
        return folder.partition("-")[0], "/".join(rest)
    if name.partition("/")[0] == ATTACHMENTS_IN_A_PROJECT:
        return "tmp", ATTACHMENTS + name.removeprefix(ATTACHMENTS_IN_A_PROJECT)
    found = _AROUND_NAME.match(name)
    # Where the working folder itself lies below /tmp, that part of /tmp is the host's.
    if found is None or Path(name).parts[:3] == working_tree(paths, project).root.parts[:3]:
        return WORK, name
    return "home" if found["home"] else "tmp", name[found.end() :]


def locate(paths: WorkspacePaths, project: Path | None, name: str) -> Location:
    """Return where `name` is written. Raise `SkillError` if it leads outside, or to a project's secret."""
    area, rest = split(paths, project, name)
    if area != WORK:
        tree = Tree(paths.machine / AROUND / area)
        return Location(tree, resolve(tree, rest), f"{AROUND}/{area}")
    tree = working_tree(paths, project)
    resolved = resolve(tree, rest)
    if project is None:
        return Location(tree, resolved, WORK)
    if is_hidden(resolved):
        raise HiddenError(name)
    return Location(tree, resolved, None)


def as_typed(name: str) -> str:
    """Return a name as a model types it. macOS splits accents from their letters, and has a narrow space in times."""
    return unicodedata.normalize("NFC", name).translate(_PLAIN_SPACES)


def resolve(tree: Tree, name: str) -> str:
    """Return `name` without links, spelled as the file that has it. Raise `OutsideError` if it leads outside."""
    resolved = tree.resolve(name)
    if resolved.isascii() and " " not in resolved:  # it has no other spelling
        return resolved
    found = "."
    for part in resolved.split("/"):
        found = tree.resolve(f"{found}/{_spelling_in(tree.root / found, part)}")
    return found


def _spelling_in(folder: Path, name: str) -> str:
    if os.path.lexists(folder / name):
        return name
    try:
        alike = [other for other in os.listdir(folder) if as_typed(other) == as_typed(name)]
    except OSError:
        return name
    return alike[0] if len(alike) == 1 else name


def for_upload(paths: WorkspacePaths, project: Path | None, name: str) -> str:
    """Return the name that the application's file gets, so that a command finds it as a model types it."""
    area, rest = split(paths, project, name)
    if as_typed(rest) == rest or os.path.isabs(rest) or (project and area == WORK):
        return name
    if os.path.lexists(locate(paths, project, name).path):
        return name
    return name.removesuffix(rest) + as_typed(rest)


def folders_of(paths: WorkspacePaths, area: str, only: Collection[str] | None = None) -> list[Tree]:
    """Return a thread's `home` or `tmp`, with those of the runs that have more rights than the model's commands.

    With `only`, the latter are those of the skills that it names.
    """
    around = paths.machine / AROUND
    names = sorted(os.listdir(around)) if around.is_dir() else []
    if only is not None:
        allowed = {area, *(area + own_folders_suffix(skill_name) for skill_name in only)}
        names = [name for name in names if name in allowed]
    return [Tree(around / name) for name in names if name.partition("-")[0] == area]


def area_of(name: str) -> tuple[str, str]:
    """Return `WORK`, `home` or `tmp` for a name from a version, and the rest of it."""
    area, _, rest = name.partition("/")
    if area == AROUND:
        folder, _, rest = rest.partition("/")
        area = folder.partition("-")[0]
    return area, rest


def shown(name: str) -> str:
    """Return a name from a version as `Workspace.read` takes it."""
    return shown_in(*area_of(name))


def shown_in(area: str, name: str) -> str:
    """Return the name of a file in `WORK`, `home` or `tmp` as `Workspace.read` takes it."""
    if area != WORK:
        return f"{_SHOWN[area]}/{name}"
    # A folder that is really called `~`, or the like.
    if _AROUND_NAME.match(name) or name.startswith(f"{ATTACHMENTS_IN_A_PROJECT}/"):
        return f"./{name}"
    return name
