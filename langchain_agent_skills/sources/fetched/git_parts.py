"""Choosing the parts of a commit that the skills in one of its folders need."""

import contextlib
import posixpath
import re
import tarfile
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.fetched.git_commit import FOLDER, LINK, SUBMODULE, Commit, PartRefused, lies_in
from langchain_agent_skills.sources.fetched.unpacking import Unpacked
from langchain_agent_skills.sources.folder import plugins_above

# What programs read from the folders above them without being told to: manifests, settings and modules.
_FOUND_UNNAMED = re.compile(r"\.\w+-plugin|.*\.(?:md|txt|json|toml|ya?ml|cfg|lock|py|sh|[cm]?[jt]s)")
_NAME = r"[\w.@+-]*\w"
_NAME_IN_A_PATH = re.compile(rf"""(?:[/\\"'`]|\b(?:from|import|cd|-m) )({_NAME})|(?<![\w.@+-])({_NAME})[/\\]""")
_MAX_TEXT_BYTES = 2**20


def fetch_for(commit: Commit, ref: str, expected: str, path: str) -> Unpacked:
    """Fetch `ref`, and unpack `path` with the files that its skills share. Past a limit, they share less."""
    try:
        return _fetch_for(commit, ref, expected, path, in_parts=bool(path))
    except PartRefused:
        return _fetch_for(commit, ref, expected, path, in_parts=False)


def _fetch_for(commit: Commit, ref: str, expected: str, path: str, *, in_parts: bool) -> Unpacked:
    commit.fetch(ref, expected, names_only=in_parts)
    folder = _folder_of(commit, path)
    if not folder:
        return commit.unpack()
    is_partial = bool(commit.missing)

    def forget_the_excess() -> None:
        commit.tar.unlink(missing_ok=True)
        if is_partial:  # what was downloaded would still count against the limit
            commit.fetch(ref, expected, names_only=True)

    try:
        return _with_shared_files(commit, folder, with_plugin=True) if is_partial else commit.unpack()
    except SourceError as error:
        reason = str(error).rstrip(".")
    forget_the_excess()
    unpacked = None
    with contextlib.suppress(SourceError):
        unpacked = _with_shared_files(commit, folder, with_plugin=False)
    if unpacked is None:
        forget_the_excess()
        unpacked = commit.unpack([folder])
    unpacked.left_out[f"{folder}/.."] = f"the rest of the repository ({reason})"
    return unpacked


def _folder_of(commit: Commit, path: str) -> str:
    """Return the folder that `path` stands for, or nothing if it takes the whole commit to tell."""
    if not path:
        return ""
    above = _folders_above(path)
    for name in (path, *above):
        mode = commit.entries[name].mode if name in commit.entries else None
        if mode == SUBMODULE:
            what = commit.describe_submodules([name], path.removeprefix(name).lstrip("/"))[name]
            raise SourceError(f"{name!r} is {what}.")
        if mode == LINK:
            return ""
    if path not in commit.entries:
        if _folded(path) in map(_folded, commit.entries):
            return ""  # some disks find it all the same
        raise SourceError(f"It has no folder {path!r}.")
    if commit.entries[path].mode == FOLDER:
        return path
    skills = _skill_folders(commit)
    folder = next((folder for folder in above if folder in skills), above[0])
    return posixpath.dirname(folder) if posixpath.basename(folder) == ".claude-plugin" else folder


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _skill_folders(commit: Commit) -> set[str]:
    return {posixpath.dirname(name) for name in commit.entries if posixpath.basename(name).lower() == "skill.md"}


def _folders_above(path: str) -> list[str]:
    """Return them from the nearest to the root, which is the empty string."""
    return ["/".join(parent.parts) for parent in PurePosixPath(path).parents]


def _with_shared_files(commit: Commit, folder: str, *, with_plugin: bool) -> Unpacked:
    """Unpack `folder`, its plugin, and whatever lies beside or above it that their files name or link to."""
    above = _folders_above(folder)
    around = {name for name in commit.entries if posixpath.dirname(name) in above and name not in above}
    around = {name for name in around if "\ufffd" not in name}  # a name that is not UTF-8 cannot be given to git
    unnamed = {name for name in around if _FOUND_UNNAMED.fullmatch(posixpath.basename(name))}
    skills = _skill_folders(commit)
    needed = {folder}
    while True:
        unpacked = commit.unpack(needed | unnamed)
        more = _named(commit.tar, needed, around, skills)
        if with_plugin:
            more |= _plugins_of(unpacked.root.resolve(), folder)
        if "" in more:
            return commit.unpack()
        more = {name for name in more if not lies_in(name, needed)}
        if not more:
            return unpacked
        needed |= more


def _plugins_of(root: Path, folder: str) -> set[str]:
    roots = [Path(plugin.root) for plugin in plugins_above([str(root / folder)])]
    return {"/".join(plugin.relative_to(root).parts) for plugin in roots if plugin.is_relative_to(root)}


def _named(tar: Path, readers: Collection[str], candidates: set[str], skills: set[str]) -> set[str]:
    """Return the candidates that the files in `readers` name. For another skill, its name as a word is enough."""
    words: set[str] = set()
    in_paths: set[str] = set()
    unusual = {name for name in map(posixpath.basename, candidates) if not re.fullmatch(_NAME, name)}
    for text in _texts(tar, readers):
        words.update(re.findall(r"[\w-]+", text), re.findall(r"[\w.@+-]+", text))
        for after, before in _NAME_IN_A_PATH.findall(text):
            name = after or before
            in_paths.update((name, name.partition(".")[0]))  # `tools.helper` is a module in `tools`
        in_paths.update(name for name in unusual if name in text)
    named = set()
    for candidate in candidates:
        name = posixpath.basename(candidate)
        if name in in_paths or (candidate in skills and name in words):
            named.add(candidate)
    return named


def _texts(tar: Path, paths: Collection[str]) -> Iterator[str]:
    """Yield the start of each text file in `paths`, and the target of each link."""
    with tarfile.open(tar) as archive:
        for member in archive:
            if not lies_in(member.name, paths):
                continue
            if member.issym():
                yield f"/{member.linkname}"
            elif file := archive.extractfile(member):
                start = file.read(_MAX_TEXT_BYTES)
                if b"\0" not in start:
                    yield start.decode(errors="replace")
