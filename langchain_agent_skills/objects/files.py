"""The files that a skill's folder bundles."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path, PurePosixPath

WORKSPACE_SUFFIX = ".skill-workspace"
_NOT_SEARCHED = {".git", ".hg", ".svn", "node_modules", "__pycache__", "__MACOSX", ".skill-workspaces"}
_SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".bash", ".ps1", ".rb", ".pl"}


def is_searched(folder_name: str) -> bool:
    """Whether a folder can hold skills or their files. Workspaces cannot, because scripts write there."""
    return folder_name not in _NOT_SEARCHED and not folder_name.endswith(WORKSPACE_SUFFIX)


def is_environment(names: list[str]) -> bool:
    """Whether a folder with these entries is a virtual environment."""
    return "pyvenv.cfg" in names or "conda-meta" in names


def is_script(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix.lower() in _SCRIPT_SUFFIXES or (not path.suffix and path.parts[0] in ("scripts", "bin"))


def is_private(file_name: str) -> bool:
    """Whether a file is the author's own and no part of the skill: secrets, or a desktop's litter."""
    is_secret = file_name == ".env" or file_name.startswith(".env.")
    return (is_secret and not file_name.endswith((".example", ".sample", ".template"))) or file_name == ".DS_Store"


def bundled_files(folder: Path, without: Collection[str] = ()) -> list[str]:
    """List every file below `folder` by relative POSIX name, shallowest first. Links that lead out are left out."""
    root = folder.resolve()
    excluded = {root / name for name in without}
    found: list[str] = []

    def is_own(target: Path) -> bool:
        if not target.is_relative_to(root) or not excluded.isdisjoint(target.parents):
            return False
        return all(map(is_searched, target.relative_to(root).parts)) and not is_private(target.name)

    for parent, folders, files in os.walk(root):
        here = Path(parent)
        if here in excluded or (here != root and is_environment(folders + files)):
            folders.clear()
            continue
        folders[:] = filter(is_searched, folders)
        for path in (here / name for name in files if not is_private(name) and is_searched(name)):
            if path.is_file() and (not path.is_symlink() or is_own(path.resolve())):
                found.append(path.relative_to(root).as_posix())
    return sorted(found, key=lambda name: (name.count("/"), name))


def folder_digest(folder: Path) -> str:
    """Hash the names and contents of a folder's bundled files."""
    digest = hashlib.sha256()
    for name in bundled_files(folder):
        with (folder / name).open("rb") as file:
            digest.update(os.fsencode(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
