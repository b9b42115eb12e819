"""Keeps a run in the user's own folder from leaving anything there that the host would later run unasked."""

import os
import re
from contextlib import suppress
from pathlib import Path

from langchain_agent_skills.execution.sandbox.survey import survey
from langchain_agent_skills.execution.sandbox.system import resolved, within

_NAMED_IN_CONFIG = re.compile(r'^[ \t]*(hookspath|path|fsmonitor)[ \t]*=[ \t]*"?([^"\r\n]+?)"?[ \t\r]*$', re.I | re.M)
_CREDENTIAL = re.compile(r"(?:(?<=https://)|(?<=http://))[^/\s@]+@|^[ \t]*(?:extraheader|password)\b.*", re.I | re.M)
_FRESH_CONFIG = re.compile(
    r"(?:\[(?:core|user)\]\n"
    r"|\t(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|name|email) = .*\n)*"
)


class Project:
    """A project as it was before a run.

    Attributes:
        found: Its secrets and repositories.
        read_only: The real paths in it that the host would run.
        cleaned: The text of each git configuration that holds a credential, without it.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self.found = survey(root)
        self._known = set(map(_identity, self.found.run_unasked))
        self.cleaned: dict[str, str] = {}
        # No editor or shell looks for its settings inside a dependency, and each path here costs a mount.
        paths = [path for path in self.found.run_unasked if "/node_modules/" not in path.removeprefix(root)]
        for repository in self.found.repositories:
            paths += self._run_by_git(repository)
        self.read_only = {real for real in resolved(paths).values() if within(real, [root])}

    def _run_by_git(self, repository: str) -> list[str]:
        """Return git's configuration and hooks, with the files elsewhere that they name or link to."""
        config, hooks = f"{repository}/config", f"{repository}/hooks"
        paths = [config, hooks]
        with suppress(OSError):
            paths += [entry.path for entry in list(os.scandir(hooks)) if entry.is_symlink()]
        text = _text(config)
        for key, value in _NAMED_IN_CONFIG.findall(text):
            start = repository if key.lower() == "path" else os.path.dirname(repository)
            paths.append(os.path.join(start, value))
        if _CREDENTIAL.search(text):
            self.cleaned[config] = _CREDENTIAL.sub("", text)
        return paths

    def disarm(self) -> list[str]:
        """Rename what has appeared since and would be run unasked, and return a note about it.

        A mount can guard only what exists. A new name gets a suffix, so that nothing is lost and nothing runs it.
        """
        now, tried = survey(self._root), set(self.found.closed)
        while closed := set(now.closed) - tried:  # git reads a folder that cannot be listed
            tried |= closed
            for folder in closed:
                with suppress(OSError):
                    os.chmod(folder, os.lstat(folder).st_mode | 0o500)
            now = survey(self._root)
        renamed = []
        for path in now.run_unasked:
            if _identity(path) not in self._known and not _is_inert(path):
                with suppress(OSError):
                    os.rename(path, _free_name(path))
                    renamed.append(os.path.relpath(path, self._root))
        if not renamed:
            return []
        return [
            f"The user's own programs would run {', '.join(map(repr, renamed[:10]))} unasked, so each such new name "
            "got the suffix .disabled. Tell the user, who can review it and rename it."
        ]


def _identity(path: str) -> tuple[object, ...]:
    """Return what stays the same when the user saves a file or its folder moves, and not when the folder is remade."""
    try:
        target = os.readlink(path) if os.path.islink(path) else None
        return os.lstat(os.path.dirname(path)).st_ino, os.path.basename(path), target
    except OSError:
        return (path,)


def _is_inert(path: str) -> bool:
    """Tell whether `path` is as `git init` makes it."""
    if os.path.islink(path):
        return False
    with suppress(OSError):
        if path.endswith("/hooks"):
            return all(name.endswith(".sample") for name in os.listdir(path))
        if path.endswith("/config") and os.path.getsize(path) < 1000:
            return _FRESH_CONFIG.fullmatch(_text(path)) is not None
    return False


def _text(path: str) -> str:
    """Return the start of a regular file, or nothing. A link could lead to a file that the run must not see."""
    if os.path.islink(path) or not os.path.isfile(path):
        return ""
    with suppress(OSError), Path(path).open(errors="replace") as file:
        return file.read(2**20)
    return ""


def _free_name(path: str) -> str:
    path += ".disabled"
    return f"{path}-{os.urandom(4).hex()}" if os.path.lexists(path) else path
