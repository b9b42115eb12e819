"""One `Skill` for both kinds: a folder with a `SKILL.md`, or an object in code."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, TypeVar, overload

from langchain_agent_skills._util.bridge import call_maybe_async
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill.files import bundled_files, folder_digest
from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.skill.grant import Grant

F = TypeVar("F", bound=Callable[..., Any])
_TOOL_NAME = re.compile(r"[^\s,()\[\]'\"]+(?:\([^)]*\))?")


class _Instructions:
    """Text held as UTF-8. One emoji makes a `str` take four bytes a character, which doubles a library's memory."""

    def __get__(self, skill: "Skill | None", owner: type) -> str:
        return str(vars(skill)["instructions"], "utf-8") if skill else ""

    def __set__(self, skill: "Skill", text: str | bytes) -> None:
        vars(skill)["instructions"] = text if isinstance(text, bytes) else text.encode(errors="replace")


@dataclass(eq=False, repr=False)
class Skill:
    """Instructions, resources and scripts, under a name and a description that says when to use them."""

    name: str
    description: str
    instructions: _Instructions = _Instructions()
    _: KW_ONLY
    tools: Sequence[Any] = ()
    """LangChain tools that stay hidden until this skill is loaded."""
    front_matter: Mapping[str, Any] = field(default_factory=dict)
    """Every key of the front matter. Values are text as typed, or lists and mappings of it."""
    path: Path | None = None
    """A file skill's folder."""
    has_files: bool = True
    """False when the folder is known to hold its `SKILL.md` alone."""
    nested: tuple[str, ...] = ()
    """The folders inside that are skills of their own, and so no part of this one."""
    origin: str | None = None
    """Where a remote skill came from, shown to the model and to whoever approves its scripts."""
    needs_approval: bool = False
    """Whether its scripts pause for approval whatever the toolkit's `approval` says."""
    is_foreign: bool = False
    """Whether it came from a store or a server. What such a skill declares is only a request."""
    tenant: str | None = None
    """The tenant that it belongs to, if it is not the application's own."""
    pin: str | None = None
    """Names this version, for a source that holds a loaded skill as it was."""
    shared_root: Path | None = None
    """The plugin, archive or repository around it, whose other files it may read and run."""
    plugin: str | None = None
    """The name of its plugin, whose folder is then `shared_root`."""
    grant: Grant = field(default_factory=Grant)
    resources: dict[str, str | bytes | SkillFunction] = field(default_factory=dict)
    """The resources added in code. `list_files` gives those in the folder."""
    scripts: dict[str, SkillFunction] = field(default_factory=dict)
    """The scripts added in code."""

    def __post_init__(self) -> None:
        if not self.name.strip() or not self.description.strip():
            raise ConfigurationError(f"A skill needs a name and a description; {self.name!r} lacks one.")

    def __repr__(self) -> str:
        return f"Skill(name={self.name!r}, description={self.description!r})"

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import skill_html

        return skill_html(self)

    @property
    def text_hash(self) -> int:
        """Equal, within one process, for skills with the same name, description and instructions."""
        return hash((self.name, self.description, vars(self)["instructions"]))

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The front matter's `metadata` mapping."""
        metadata = self.front_matter.get("metadata")
        return metadata if isinstance(metadata, Mapping) else {}

    @property
    def allowed_tools(self) -> list[str]:
        """The entries of `allowed-tools`, however they were separated."""
        return _tool_names(self.front_matter.get("allowed-tools"))

    @property
    def included_tools(self) -> list[str]:
        """The entries of `metadata.include_tools`."""
        return _tool_names(self.metadata.get("include_tools"))

    @property
    def user_only(self) -> bool:
        """Whether `disable-model-invocation` leaves this skill to the user's `/name`."""
        return str(self.front_matter.get("disable-model-invocation")).strip().lower() in ("true", "yes", "on", "1")

    def add_resource(self, name: str, content: str | bytes) -> None:
        """Add a resource whose content never changes."""
        self.resources[name] = content

    @overload
    def resource(self, function: F, *, name: str | None = None, description: str | None = None) -> F: ...
    @overload
    def resource(self, *, name: str | None = None, description: str | None = None) -> Callable[[F], F]: ...
    def resource(self, function: Any = None, *, name: str | None = None, description: str | None = None) -> Any:
        """Add a function or bound method as a resource that is computed at each read."""
        if function is None:
            return lambda function: self.resource(function, name=name, description=description)
        resource = SkillFunction(function, name, description)
        if any(parameter.default is parameter.empty for parameter in resource.parameters.values()):
            raise ConfigurationError(f"The resource {resource.name} can take only `runtime`. Make it a script.")
        self.resources[resource.name] = resource
        return function

    @overload
    def script(self, function: F, *, name: str | None = None, description: str | None = None) -> F: ...
    @overload
    def script(self, *, name: str | None = None, description: str | None = None) -> Callable[[F], F]: ...
    def script(self, function: Any = None, *, name: str | None = None, description: str | None = None) -> Any:
        """Add a typed function or bound method as a script. It runs in this process, unconfined."""
        if function is None:
            return lambda function: self.script(function, name=name, description=description)
        script = SkillFunction(function, name, description)
        self.scripts[script.name] = script
        return function

    # A source that fetches lazily overrides the methods below.

    async def read_instructions(self) -> str:
        """Return the instructions, as written."""
        return self.instructions

    async def list_files(self) -> list[str]:
        """List the folder's files by relative name."""
        return await call_maybe_async(bundled_files, self.path, self.nested) if self.path else []

    def files_digest(self) -> str:
        """A value that changes whenever a file of the folder does. It blocks."""
        return folder_digest(self.path) if self.path else ""

    def content_digest(self) -> str:
        """A value that changes whenever the skill's text or files do. It blocks."""
        fixed = {name: value for name, value in self.resources.items() if not isinstance(value, SkillFunction)}
        parts = (self.files_digest() or (self.description, self.instructions), fixed, sorted(self.scripts))
        return "sha256:" + hashlib.sha256(ascii(parts).encode()).hexdigest()

    async def still_exists(self) -> bool:
        """Ask the origin whether the skill is still there. It is called before each load, read and run."""
        return True

    async def fetch(self, name: str | None = None) -> None:
        """Make sure that the file `name`, or else every file, is present under `path`."""


def _tool_names(value: Any) -> list[str]:
    entries = value if isinstance(value, list | tuple) else [value]
    return [name for entry in entries if isinstance(entry, str) for name in _TOOL_NAME.findall(entry)]
