"""The files that a skill's folder bundles."""

import contextlib
import hashlib
import os
import time
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from langchain_agent_skills._util import LRU, WORKSPACE_SUFFIX, is_private

SAVED_FOLDER = ".saved-skills"
"""Holds what agents have saved, which must never be found as the application's own."""
_NOT_SEARCHED = {".git", ".hg", ".svn", "node_modules", "__pycache__", "__MACOSX", ".skill-workspaces", SAVED_FOLDER}
_SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".sh", ".bash", ".ps1", ".rb", ".pl"}
_digests: LRU[bytes] = LRU(20_000)
_SETTLED_NANOSECONDS = 2 * 10**9


def is_searched(folder_name: str) -> bool:
    """Whether a folder can hold skills or their files. Workspaces cannot, because scripts write there."""
    is_mount_detail = folder_name.startswith("..")  # Kubernetes keeps a volume's real files there, and links to them
    return not (folder_name in _NOT_SEARCHED or folder_name.endswith(WORKSPACE_SUFFIX) or is_mount_detail)


def is_environment(names: list[str]) -> bool:
    """Whether a folder with these entries is a virtual environment."""
    return "pyvenv.cfg" in names or "conda-meta" in names


def skill_file_in(folder: Path) -> Path | None:
    """The folder's `SKILL.md`, in any letter case."""
    with contextlib.suppress(OSError):
        return next((folder / name for name in os.listdir(folder) if name.lower() == "skill.md"), None)
    return None


def is_script(name: str) -> bool:
    path = PurePosixPath(name)
    if path.name == "__init__.py":
        return False
    return path.suffix.lower() in _SCRIPT_SUFFIXES or (not path.suffix and path.parts[0] in ("scripts", "bin"))


def installed_elsewhere(path: str) -> list[tuple[str, str]]:
    """Read a path such as `~/.claude/skills/pdf/scripts/x.py`, which names a skill where another client keeps it.

    Returns:
        Each skill's name that it could mean, with the rest of the path. Some clients have folders in between.
    """
    parts = path.rstrip("/").split("/")
    if "skills" not in parts[:-1]:
        return []
    first = parts.index("skills") + 1
    return [(parts[at], "/".join(parts[at + 1 :]) or ".") for at in range(first, min(first + 3, len(parts)))]


def is_shared(path: Path, root: Path) -> bool:
    """Tell whether `path` really lies in `root`, and is neither a secret nor part of a skill."""
    real, root = Path(os.path.realpath(path)), Path(os.path.realpath(root))
    if not real.is_relative_to(root) or not (os.path.isfile(real) or os.path.isdir(real)):
        return False
    parts = (path.name, *real.relative_to(root).parts)
    if any(is_private(part) or not is_searched(part) for part in parts):
        return False
    return not any(skill_file_in(folder) for folder in (real, *real.parents) if folder.is_relative_to(root))


def bundled_files(
    folder: Path, without: Collection[str] = (), also: Collection[str] = (), shared_root: Path | None = None
) -> list[str]:
    """List the files below `folder` by relative POSIX name, shallowest first. Links that lead out are left out.

    Args:
        folder: A skill's folder.
        without: Relative folders to skip.
        also: Names of folders to enter that are otherwise skipped.
        shared_root: A folder into which links may lead too, as long as they end in no other skill.
    """
    root = folder.resolve()
    excluded = {root / name for name in without}
    found: list[str] = []

    def is_bundled(name: str) -> bool:
        return name in also or (is_searched(name) and not is_private(name))

    def is_own(target: Path) -> bool:
        if not target.is_relative_to(root):
            return shared_root is not None and is_shared(target, shared_root)
        if not excluded.isdisjoint([target, *target.parents]):
            return False
        return all(is_bundled(part) or part.startswith("..") for part in target.relative_to(root).parts)

    pending = [(root, "", False)]
    while pending:
        here, prefix, is_linked = pending.pop()
        with contextlib.suppress(OSError):
            names = os.listdir(here)
            if not here.is_relative_to(root) and skill_file_in(here):
                continue
            for name in filter(is_bundled, [] if prefix and is_environment(names) else names):
                is_link = (here / name).is_symlink()
                path = Path(os.path.realpath(here / name)) if is_link else here / name
                if path in excluded or (is_link and not is_own(path)):
                    continue
                if path.is_file():
                    found.append(prefix + name)
                # One link deep and never upwards, so that no loop or fan of links can multiply the work.
                elif path.is_dir() and not (is_link and (is_linked or here.is_relative_to(path))):
                    pending.append((path, f"{prefix}{name}/", is_linked or is_link))
    return sorted(found, key=lambda name: (name.count("/"), name))


def folder_digest(folder: Path) -> str:
    """Hash the names and contents of a folder's bundled files, and of the packages that Node would load."""
    digest = hashlib.sha256()
    for name in bundled_files(folder, also=["node_modules"]):
        digest.update(os.fsencode(name) + b"\0" + file_digest(folder / name))
    return digest.hexdigest()


def file_digest(path: Path) -> bytes:
    """Hash a file, or recall its hash if nothing can have changed it. Every audit event asks for these."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest = _digests.get(version) or hashlib.file_digest(file, "sha256").digest()
    # A second edit within one tick of the file system's clock would leave the same times.
    if time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS:
        _digests.put(version, digest)
    return digest
