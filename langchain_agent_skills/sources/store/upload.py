"""From what `StoreSource.put` is given to the zip files that are stored."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill import Diagnostic, Skill, export_files, read_skill, skill_file_in
from langchain_agent_skills.sources.fetched import MAX_FILES, VersionCache, check_limits, omissions, unpack
from langchain_agent_skills.sources.folder import Scan
from langchain_agent_skills.sources.store.items import MAX_SKILL_BYTES, zipped

Storable = Skill | str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class Upload:
    """Skills that are ready to be stored."""

    archives: dict[str, bytes]
    """A zip file for each skill, by its name."""
    diagnostics: list[Diagnostic]


def prepare(given: Storable, scratch: VersionCache, timeout: float) -> Upload:
    """Read and check all of `given`, blocking. An archive is unpacked in `scratch`.

    Raises:
        SourceError: It holds no usable skill, or passes a limit.
    """
    if isinstance(given, Skill):
        return _packed([given], [])
    if isinstance(given, bytes | bytearray | memoryview):
        check_limits(0, len(given), 0, MAX_SKILL_BYTES)
        with scratch.staging(timeout) as staging:
            (staging / "upload").write_bytes(given)
            return _from_archive(staging / "upload", "skill")
    path = Path(given).expanduser().absolute()
    if path.is_file() and path.suffix.lower() != ".md":
        check_limits(0, path.stat().st_size, 0, MAX_SKILL_BYTES)
        with scratch.staging(timeout) as staging:
            return _from_archive(Path(shutil.copyfile(path, staging / "upload")), path.name.partition(".")[0])
    return _from_folder(path)


def _from_folder(path: Path) -> Upload:
    file = path if path.is_file() else skill_file_in(path)
    if file is None:
        raise SourceError(f"There is no SKILL.md in {path}.")
    skill, diagnostics = read_skill(file)
    if skill is None:
        raise SourceError(str(diagnostics[0]))
    return _packed([skill], diagnostics)


def _from_archive(file: Path, name: str) -> Upload:
    try:
        unpacked = unpack(file, name, max_files=MAX_FILES, max_bytes=MAX_SKILL_BYTES)
    except (SourceError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise SourceError(f"The archive was refused. {reason}") from None
    root = unpacked.root.resolve()
    found = Scan(root).listing
    diagnostics = [_within(diagnostic, root) for diagnostic in found.diagnostics]
    diagnostics += omissions(unpacked, "the archive")
    if not found:
        reasons = " ".join(map(str, diagnostics[:3])) or "A skill needs a SKILL.md."
        raise SourceError(f"The archive holds no usable skill. {reasons}")
    if any(_may_share_files(skill, root) for skill in found):
        message = "Its skills may share files from the rest of the archive, and only their own folders are stored."
        diagnostics.append(Diagnostic("warning", message, "Copy the files that they share into each skill."))
    return _packed(list(found), diagnostics)


def _may_share_files(skill: Skill, root: Path) -> bool:
    if skill.path in (root, skill.shared_root):
        return False
    return skill.plugin is not None or "../" in skill.instructions


def _within(diagnostic: Diagnostic, root: Path) -> Diagnostic:
    """Name places as the archive does. Whoever uploaded it has no use for this machine's paths."""
    message = diagnostic.message.replace(f"{root}{os.sep}", "").replace(str(root), ".")
    if diagnostic.path is None or not diagnostic.path.is_relative_to(root):
        return replace(diagnostic, message=message, path=None)
    return replace(diagnostic, message=message, path=diagnostic.path.relative_to(root))


def _packed(skills: list[Skill], diagnostics: list[Diagnostic]) -> Upload:
    archives = {}
    bytes_left = MAX_SKILL_BYTES  # for all together, since links can make a small archive stand for a great deal
    for skill in skills:
        files = export_files(skill, max_bytes=bytes_left)
        size = sum(map(len, files.values()))
        folders = {folder for name in files for folder in Path(name).parents[:-1]}
        check_limits(len(files) + len(folders), size, MAX_FILES, bytes_left)
        bytes_left -= size
        archives[skill.name] = zipped(files)
    return Upload(archives, diagnostics)
