"""The files that a skill's folder bundles."""

import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

WORKSPACE_SUFFIX = ".skill-workspace"
_NOT_SEARCHED = {".git", ".hg", ".svn", "node_modules", "__pycache__", "__MACOSX", ".skill-workspaces"}
_SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".bash", ".ps1", ".rb", ".pl"}
_PRIVATE = re.compile(
    r"(?!.*(?:example|sample|template))(?:.*\.env|\.env\..*)|id_(?:rsa|dsa|ecdsa|ed25519)"
    r"|\.(?:envrc|netrc|npmrc|pypirc|git-credentials|ssh|aws|DS_Store)"
)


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
    """Whether a file or folder is the author's own and no part of the skill: secrets, or a desktop's litter."""
    return _PRIVATE.fullmatch(file_name) is not None


def bundled_files(folder: Path, without: Collection[str] = ()) -> list[str]:
    """List every file below `folder` by relative POSIX name, shallowest first. Links that lead out are left out."""
    root = folder.resolve()
    excluded = {root / name for name in without}
    found: list[str] = []

    def is_own(target: Path) -> bool:
        if not target.is_relative_to(root) or not excluded.isdisjoint(target.parents):
            return False
        return all(map(_is_bundled, target.relative_to(root).parts))

    for parent, folders, files in os.walk(root):
        here = Path(parent)
        if here in excluded or (here != root and is_environment(folders + files)):
            folders.clear()
            continue
        folders[:] = filter(_is_bundled, folders)
        for path in (here / name for name in files if _is_bundled(name)):
            if path.is_file() and (not path.is_symlink() or is_own(path.resolve())):
                found.append(path.relative_to(root).as_posix())
    return sorted(found, key=lambda name: (name.count("/"), name))


def _is_bundled(name: str) -> bool:
    return is_searched(name) and not is_private(name)


def folder_digest(folder: Path) -> str:
    """Hash the names and contents of a folder's bundled files."""
    digest = hashlib.sha256()
    for name in bundled_files(folder):
        with (folder / name).open("rb") as file:
            digest.update(os.fsencode(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
