"""Keeps a run in the user's own folder from leaving anything there that the host would later run unasked."""

import json
import os
import pickle
import re
import stat
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from langchain_agent_skills.sandbox.standalone.tree import kill
from langchain_agent_skills.sandbox.survey import survey
from langchain_agent_skills.sandbox.system import resolved, within

_NAMED_IN_CONFIG = re.compile(r'^[ \t]*(hookspath|path|fsmonitor)[ \t]*=[ \t]*"?([^"\r\n]+?)"?[ \t\r]*$', re.I | re.M)
_CREDENTIAL = re.compile(r"(?:(?<=https://)|(?<=http://))[^/\s@]+@|^[ \t]*(?:extraheader|password)\b.*", re.I | re.M)
_FRESH_CONFIG = re.compile(
    r"(?:\[(?:core|user)\]\n"
    r"|\t(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|name|email) = .*\n)*"
)
_ATTRIBUTES = "/etc/gitattributes-hidden"
_AS_IN_THE_INDEX = f'\n[core]\nattributesFile = {_ATTRIBUTES}\n[filter "hidden"]\nclean = git cat-file blob :%f\n'
_LARGEST_BLANK = 2**20
# A shell waits, because it costs next to nothing. Its input ends when both the worker and the run are gone.
_WAIT_THEN_RUN = 'cat > /dev/null; exec "$@" <&1 > /dev/null'
_DISARM = "import pickle, sys; sys.path[:] = sys.argv[1:]; pickle.load(sys.stdin.buffer).disarm()"


class Project:
    """A project as it was before a run.

    Attributes:
        root: Its real path.
        found: What a search of it found.
        secrets: The paths in it to hide.
        read_only: The real paths in it that the host would run.
        cleaned: The text of each git configuration that holds a credential, without it.
        texts: What the run finds in place of some files, those among them.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.found = survey(root)
        self._known = set(map(_identity, self.found.run_unasked))
        self.cleaned: dict[str, str] = {}
        # No editor or shell looks for its settings inside a dependency, and each path here costs a mount.
        paths = [path for path in self.found.run_unasked if "/node_modules/" not in path.removeprefix(root)]
        by_git = [path for repository in self.found.repositories for path in self._run_by_git(repository)]
        self._missing = [path for path in map(os.path.normpath, by_git) if not os.path.lexists(path)]
        self.read_only = {real for real in resolved(paths + by_git).values() if within(real, [root])}
        self.secrets = [*self.found.secrets, *self.found.closed]
        self.texts = self._replacements()

    def guards(self, path: Path) -> bool:
        """Tell whether the host would run the real path `path`, whether or not it exists yet."""
        return within(str(path), [*self.read_only, *self._missing])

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

    def _replacements(self) -> dict[str, str]:
        """Return texts for the run to find in place of files. A secret folder that git tracks is hidden file by file.

        Git would fail at a tracked file that is hidden, or commit its removal. So the run finds a blank one of the
        same size, and a filter tells git that it is unchanged.
        """
        index = _text(f"{self.root}/.git/index", limit=-1) if self.secrets else ""
        blanks, opened = {}, set()
        for path in self.secrets:  # the list grows as folders are opened
            name = os.path.relpath(path, self.root)
            if os.path.islink(path):
                continue
            with suppress(OSError):
                if os.path.isdir(path) and f"{name}/" in index:
                    self.secrets += [entry.path for entry in list(os.scandir(path))]
                    self.read_only.add(path)
                    opened.add(path)
                elif f"{name}\0" in index and os.path.isfile(path) and os.path.getsize(path) < _LARGEST_BLANK:
                    blanks[path] = "\n" * os.path.getsize(path)
        self.secrets = [path for path in self.secrets if path not in opened]
        config = f"{self.root}/.git/config"
        if not blanks or not _text(config):
            return self.cleaned
        patterns = [json.dumps(path.removeprefix(self.root), ensure_ascii=False) for path in blanks]
        return {
            **self.cleaned,
            **blanks,
            config: self.cleaned.get(config, _text(config)) + _AS_IN_THE_INDEX,
            _ATTRIBUTES: "".join(f"{pattern} filter=hidden\n" for pattern in patterns),
        }

    def disarm(self) -> list[str]:
        """Rename what has appeared since and would be run unasked, and return the names.

        A mount can guard only what exists. A new name gets a suffix, so that nothing is lost and nothing runs it.
        """
        now, tried = survey(self.root), set(self.found.closed)
        while closed := set(now.closed) - tried:  # git reads a folder that cannot be listed
            tried |= closed
            for folder in closed:
                _unlock(folder)
            now = survey(self.root)
        renamed = []
        appeared = [path for path in now.run_unasked if _identity(path) not in self._known]
        appeared += [path for path in self._missing if within(os.path.realpath(os.path.dirname(path)), [self.root])]
        for path in appeared:
            if os.path.lexists(path) and not _is_inert(path):
                _unlock(os.path.dirname(path))
                with suppress(OSError):
                    os.rename(path, _free_name(path))
                    renamed.append(os.path.relpath(path, self.root))
        return renamed


def _unlock(folder: str) -> None:
    with suppress(OSError):
        mode = os.lstat(folder).st_mode
        if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
            os.chmod(folder, mode | 0o700)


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


def _text(path: str, limit: int = 2**20) -> str:
    """Return the start of a regular file, or nothing. A link could lead to a file that the run must not see."""
    if os.path.realpath(path) != path or not os.path.isfile(path):
        return ""
    with suppress(OSError), Path(path).open(errors="surrogateescape", newline="") as file:
        return file.read(limit)
    return ""


def _free_name(path: str) -> str:
    path += ".disabled"
    return f"{path}-{os.urandom(4).hex()}" if os.path.lexists(path) else path


class ProjectWatcher:
    """A process that outlives the worker, and does what `finish` would have done.

    A run writes to the real project. Without this, a killed worker would leave a new `.envrc` for the user's shell.

    Attributes:
        lifeline: A descriptor that the run must inherit.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        argv = [sys.executable, "-I", "-c", _DISARM, *map(os.path.abspath, sys.path)]
        waits_on, self._lifeline = os.pipe()
        with open(waits_on, "rb") as pipe, tempfile.TemporaryFile() as before:  # it has no name that a run could find
            pickle.dump(project, before)
            before.seek(0)
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WAIT_THEN_RUN, "sh", *argv],
                stdin=pipe,
                stdout=before,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        self.lifeline = os.dup(self._lifeline)

    def finish(self) -> list[str]:
        """Disarm the project, end the process, and return what was renamed."""
        try:
            return self._project.disarm()
        finally:
            kill(-self._process.pid)
            self._process.wait()
            os.close(self._lifeline)
