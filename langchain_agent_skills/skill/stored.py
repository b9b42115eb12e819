"""The skills of a large library, whose instructions stay on disk until they are needed."""

import hashlib
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.parsing import MAX_SKILL_FILE_BYTES, read_skill


class Library:
    """The stored skills of one folder. They share one search index, whoever may see which.

    Args:
        cache: The folder that holds the library's parsed entries and its index.
    """

    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self.skills: Mapping[int, StoredSkill] = {}
        """The newest scan's skills, by `key`."""
        self.version = 0

    def replace(self, skills: Mapping[int, "StoredSkill"]) -> None:
        """Take a new scan's skills."""
        self.skills = skills
        self.version += 1


class StoredSkill(Skill):
    """A skill that holds its front matter alone. A copy made by `dataclasses.replace` is an ordinary skill."""

    has_script_files = False
    library: Library | None = None
    file: str
    folder: str
    key: int
    """The `content_key` of the `SKILL.md` that was scanned."""
    scanned_name: str
    """Its name before any prefix."""

    @classmethod
    def of(cls, fields: dict[str, Any], library: Library, folder: str, file: str, key: int) -> "StoredSkill":
        """Make one from the `fields` that differ from the defaults. It skips `__init__`, to keep restarts quick."""
        skill = cls.__new__(cls)
        skill.__dict__ = fields
        skill.library, skill.folder, skill.file, skill.key = library, folder, file, key
        skill.scanned_name, skill.resources, skill.scripts = skill.name, {}, {}
        return skill

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        """The skill's folder."""
        return Path(self.folder)

    @property
    def _path_text(self) -> str:
        """The skill's folder, as text."""
        return super()._path_text if "path" in vars(self) else self.folder

    @property
    def instructions(self) -> str:
        """The instructions, read at their first use.

        Raises:
            SkillError: The file has been removed or broken since the scan.
        """
        if "instructions" not in vars(self):
            parsed, _ = read_skill(self.file, Path(self.folder))
            if parsed is None:
                raise SkillError(f"The SKILL.md of {self.name!r} has just been removed or broken.")
            self.instructions = parsed.instructions
        return super().instructions

    @instructions.setter
    def instructions(self, text: str) -> None:
        vars(Skill)["instructions"].__set__(self, text)

    async def read_instructions(self) -> str:
        """Return the instructions, or say why there are none. A file's fate must not end the agent's run."""
        if "instructions" in vars(self):
            return self.instructions
        try:
            return str(await call_maybe_async(getattr, self, "instructions"))
        except SkillError as error:
            return str(error)

    async def still_exists(self) -> bool:
        """Tell whether the `SKILL.md` is still there."""
        if self.library is not None and not await call_maybe_async(os.path.isfile, self.file):
            return False
        return await super().still_exists()

    def searchable_text(self) -> str | None:
        """Read what follows the front matter, without parsing or keeping it. Return None after an edit."""
        data = read_skill_file(self.file)
        if data is None or content_key(self.file, data) != self.key:
            return None
        if self.front_matter:
            data = data.split(b"\n---", 1)[-1]
        return data.decode(errors="replace")


def read_skill_file(file: str) -> bytes | None:
    """Return a `SKILL.md`'s bytes, or None if it cannot be read or is too large."""
    try:
        with open(file, "rb", buffering=0) as stream:
            return stream.read() if os.fstat(stream.fileno()).st_size <= MAX_SKILL_FILE_BYTES else None
    except OSError:
        return None


def content_key(place: str, data: bytes) -> int:
    """Return a number that stands for this content in this place, in every process."""
    digest = hashlib.sha256(data)
    digest.update(place.encode(errors="replace"))
    return int.from_bytes(digest.digest()[:8], signed=True)
