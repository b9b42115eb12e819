"""Reading the code and manifests of a run on the host, which must see no more than the run will."""

import codecs
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills._util import is_private
from langchain_agent_skills.skill import RunRequest

_MOST_BYTES = 2_000_000
_SAFELY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


@dataclass(frozen=True)
class Files:
    """The files below some folders, less the secret and the hidden ones. No file makes a method raise."""

    roots: tuple[Path, ...]
    hidden: tuple[Path, ...]

    @classmethod
    def of_skill(cls, request: RunRequest) -> "Files":
        """Return the files that the skill's author wrote."""
        return cls(_real(request.skill_dir or request.script, *request.shared), _real(*request.hidden))

    @classmethod
    def of_run(cls, request: RunRequest) -> "Files":
        """Return the skill's files, and those that the model can write."""
        skill = cls.of_skill(request)
        return cls(skill.roots + _real(request.workspace, request.home, request.tmp), skill.hidden)

    def holds(self, path: Path) -> bool:
        """Tell whether `path` is one of these files."""
        if not os.path.isfile(path):
            return False
        real = Path(os.path.realpath(path))
        above = [folder for folder in (*self.roots, *self.hidden) if real.is_relative_to(folder)]
        nearest = max(above, key=lambda folder: len(folder.parts), default=None)
        if nearest is None or nearest not in self.roots:
            return False
        return not any(map(is_private, real.relative_to(nearest).parts))

    def text(self, path: Path) -> str:
        """Return a file's text with Unix line ends, or nothing if it is not one of these or cannot be read."""
        if not self.holds(path):
            return ""
        try:
            with open(os.path.realpath(path), "rb", opener=lambda name, flags: os.open(name, flags | _SAFELY)) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    return ""
                data = file.read(_MOST_BYTES)
        except OSError:
            return ""
        encoding = "utf-8-sig"
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell saves `pip freeze`
            encoding = "utf-16"
        return re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))


def _real(*paths: Path | None) -> tuple[Path, ...]:
    return tuple(Path(os.path.realpath(path)) for path in paths if path)
