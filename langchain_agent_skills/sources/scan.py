"""Finding the skills below a folder."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.files import WORKSPACE_SUFFIX, is_environment, is_searched
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.parsing import Parsed, read_skills

Stamp = tuple[int, int, int] | None
_Version = tuple[str, Stamp, bool]  # a SKILL.md, its stamp, and whether there are files beside it


def stamp(path: str) -> Stamp:
    """A value that changes when the file, or the folder's list of entries, does."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, max(status.st_mtime_ns, status.st_ctime_ns)


class Scan:
    """One pass over a folder, or over one `SKILL.md`. Files unchanged since `previous` are not read again."""

    def __init__(self, root: Path, previous: "Scan | None" = None, *, shared: bool = False, keep: bool = False) -> None:
        self.stamps: dict[str, Stamp] = {str(root): stamp(str(root))}
        self.linked: list[str] = []
        """Where the links that were followed lead."""
        self._problems: list[Diagnostic] = []
        if root.is_file():
            file = root.resolve() if root.resolve().name.lower() == "skill.md" else root.parent.resolve() / root.name
            folders = {self._version(str(file), has_files=True): file.parent}
        else:
            folders = dict(self._walk(os.path.realpath(root)))
        self._read: dict[_Version, Parsed] = _read_changed(folders, previous._read if previous else {})
        if previous and (self._read, self._problems) == (previous._read, previous._problems):
            self.listing: Listing = previous.listing
        else:
            found = self._problems + [diagnostic for _, some in self._read.values() for diagnostic in some]
            skills = _distinct(_with_nesting([skill for skill, _ in self._read.values() if skill]), found)
            self.listing = Listing(skills, found)

    def is_current(self) -> bool:
        """Whether a new pass would find the same, judged without listing or reading anything."""
        return all(stamp(path) == known for path, known in self.stamps.items())

    def _walk(self, root: str) -> Iterator[tuple[_Version, Path]]:
        # Breadth first, so that the shallowest skill keeps a contested name. Every path here is a real path.
        queue, seen = deque([root]), {root}
        while queue:
            folder = queue.popleft()
            self.stamps[folder] = stamp(folder)
            try:
                with os.scandir(folder) as listed:
                    entries = sorted(listed, key=lambda entry: entry.name)
            except OSError as error:
                self._problem(folder, f"Skipped: {error.strerror}.", "Make the folder readable.")
                continue
            if folder != root and is_environment([entry.name for entry in entries]):
                continue
            skill_file = None
            for entry in entries:
                path = self._follow(entry.path) if entry.is_symlink() else entry.path
                if path is None or not is_searched(entry.name):
                    continue
                if entry.is_dir():
                    if path not in seen:
                        seen.add(path)
                        queue.append(path)
                elif entry.name.lower() == "skill.md" and entry.is_file() and skill_file is None:
                    skill_file = entry.path, path
            if skill_file:
                file, target = skill_file
                if file != target and len(entries) == 1 and os.path.basename(target).lower() == "skill.md":
                    # A lone link stands for the skill that it points at, whose other files are over there.
                    yield self._version(target, has_files=True), Path(target).parent
                else:
                    yield self._version(file, has_files=len(entries) > 1), Path(folder)

    def _follow(self, link: str) -> str | None:
        self.stamps[link] = stamp(link)
        if self.stamps[link] is None:
            self._problem(link, "Skipped: the link is broken or loops.", "Mend or remove it.")
            return None
        target = os.path.realpath(link)
        if any(part.endswith(WORKSPACE_SUFFIX) for part in Path(target).parts):
            return None
        self.linked.append(target)
        return target

    def _version(self, file: str, *, has_files: bool) -> _Version:
        self.stamps[file] = stamp(file)
        return file, self.stamps[file], has_files

    def _problem(self, path: str, message: str, fix: str) -> None:
        self._problems.append(Diagnostic("error", message, fix, Path(path)))


def _read_changed(folders: dict[_Version, Path], known: dict[_Version, Parsed]) -> dict[_Version, Parsed]:
    """Parse the versions that are not `known`, and keep the order of `folders`."""
    changed = [version for version in folders if version not in known]
    fresh = dict(zip(changed, read_skills([(version[0], folders[version]) for version in changed]), strict=True))
    for (_, _, has_files), (skill, _) in fresh.items():
        if skill:
            skill.has_files = has_files
    return {version: fresh.get(version) or known[version] for version in folders}


def _with_nesting(skills: list[Skill]) -> list[Skill]:
    """Tell each skill which of its folders are other skills."""
    inside: dict[str, list[str]] = {str(skill.path): [] for skill in skills}
    for folder in inside:
        outer = folder
        while outer := outer.rpartition(os.sep)[0]:
            if outer in inside:
                inside[outer].append(folder[len(outer) + 1 :].replace(os.sep, "/"))
                break
    return [replace(s, nested=tuple(nested)) if (nested := inside[str(s.path)]) else s for s in skills]


def _distinct(skills: list[Skill], diagnostics: list[Diagnostic]) -> list[Skill]:
    """Collapse identical copies, and qualify by folder the different skills that share a name."""
    namesakes: defaultdict[str, list[Skill]] = defaultdict(list)
    for skill in skills:
        if not any(_is_copy(skill, earlier) for earlier in namesakes[skill.name]):
            namesakes[skill.name].append(skill)
    distinct = []
    for name, (first, *others) in namesakes.items():
        distinct.append(first)
        for skill in others:
            common = os.path.commonpath([str(namesake.path) for namesake in namesakes[name]])
            place = Path(os.path.relpath(str(skill.path), common)).as_posix()
            qualified = place if place.endswith(f"/{name}") else f"{place}/{name}"
            distinct.append(replace(skill, name=qualified))
            message = f"{first.path} is also named {name!r}, so this skill is listed as {qualified!r}."
            diagnostics.append(Diagnostic("warning", message, "Rename one of them.", skill.path))
    return sorted(distinct, key=lambda skill: skill.name)


def _is_copy(one: Skill, other: Skill) -> bool:
    if (one.front_matter, one.instructions) != (other.front_matter, other.instructions):
        return False
    try:
        return one.path == other.path or one.files_digest() == other.files_digest()
    except OSError:
        return False
