"""The host's git. It only ever opens the user's repository or one of ours, and never the one in the copy."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from langchain_agent_skills.workspace.events import WorkspaceError

_SECONDS = 300
_RUN_NOTHING = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "protocol.allow=never")
# Git's other variables would turn it on another repository, as they do when the application is started by a hook.
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_CEILING_DIRECTORIES")


class GitError(WorkspaceError):
    """The host's git failed."""


@dataclass(frozen=True)
class Git:
    """Runs git in `folder`, with no hook, monitor or network. It blocks."""

    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *arguments: str, text: str = "", codes: Collection[int] = (0,)) -> str:
        """Return the output of a command that is given `text`. Raise `GitError` unless it ends with one of `codes`."""
        with tempfile.TemporaryFile() as output:
            self._run(arguments, os.fsencode(text), output, codes)
            output.seek(0)
            return os.fsdecode(output.read())

    def line(self, *arguments: str, text: str = "") -> str:
        """Return a command's one line, or nothing if its answer is no."""
        return self(*arguments, text=text, codes=(0, 1)).removesuffix("\n")

    def fields(self, *arguments: str, text: str = "") -> list[str]:
        """Return the output of a command that has the option `-z`."""
        return self(*arguments, text=text, codes=(0, 1)).split("\0")[:-1]

    def using(self, **variables: str | Path) -> "Git":
        """Return this with more environment variables."""
        return Git(self.folder, {**self.variables, **{name: str(value) for name, value in variables.items()}})

    def send(self, tips: Iterable[str], known: Iterable[str], to: "Git", *, loose: bool = False) -> None:
        """Copy the objects that `tips` have and `known` lack. The receiver works out each id anew, and checks it."""
        with tempfile.TemporaryFile() as pack:
            self._run(("pack-objects", "-q", "--revs", "--stdout"), os.fsencode(revisions(tips, known)), pack)
            pack.seek(0)
            receive = ("unpack-objects", "-q", "--strict") if loose else ("index-pack", "--stdin", "--strict")
            to._run(receive, pack, subprocess.DEVNULL)

    @contextlib.contextmanager
    def quarantined(self, scratch: Path, readable: Iterable[Path]) -> Iterator["Git"]:
        """Yield a git that reads objects in the folders `readable`, and writes its own to one that is then removed."""
        with tempfile.TemporaryDirectory(dir=scratch) as objects:
            Path(objects, "pack").mkdir()
            Path(objects, "info").mkdir()
            Path(objects, "info/alternates").write_bytes(alternates(readable))
            yield self.using(GIT_OBJECT_DIRECTORY=objects)

    def _run(
        self,
        arguments: tuple[str, ...],
        given: bytes | IO[bytes],
        output: IO[bytes] | int,
        codes: Collection[int] = (0,),
    ) -> None:
        env = {name: value for name, value in os.environ.items() if name in _INHERITED or not name.startswith("GIT_")}
        env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1", **self.variables}
        # In a container the project often has another owner. The application has named it, and nothing in it is run.
        settings = (*_RUN_NOTHING, f"safe.directory={self.folder}")
        options = [word for setting in settings for word in ("-c", setting)]
        try:
            done = subprocess.run(
                [shutil.which("git") or "git", *options, *arguments],
                cwd=self.folder,
                env=env,
                input=given if isinstance(given, bytes) else None,
                stdin=None if isinstance(given, bytes) else given,
                stdout=output,
                stderr=subprocess.PIPE,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took more than {_SECONDS} seconds.") from None
        if done.returncode not in codes:
            raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()[-500:]}")


def own_repository(folder: Path, object_format: str = "sha1") -> Git:
    """Return a bare repository of ours, which is made if need be."""
    if not (folder / "HEAD").exists():
        folder.mkdir(parents=True, exist_ok=True)
        Git(folder, {"GIT_DEFAULT_HASH": object_format})("init", "-q", "--bare", "--template=")
    return Git(folder, {"GIT_DIR": str(folder)})


def revisions(tips: Iterable[str], known: Iterable[str]) -> str:
    """Return git's input for all that `tips` have and `known` lack."""
    return "".join([*(f"{tip}\n" for tip in tips), *(f"^{each}\n" for each in known)])


def alternates(folders: Iterable[Path]) -> bytes:
    """Return the file by which a repository borrows the objects in `folders`."""
    return b"".join(os.fsencode(folder) + b"\n" for folder in folders)


def with_nuls(names: Iterable[str]) -> str:
    """Return the input of a command that has the option `-z`."""
    return "".join(f"{name}\0" for name in names)
