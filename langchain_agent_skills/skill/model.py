"""One `Skill` for both kinds: a folder with a `SKILL.md`, or an object in code."""

import copy
import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, overload

from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill.files import bundled_files, folder_digest
from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.skill.grant import Grant
from langchain_agent_skills.skill.pins import Pins

F = TypeVar("F", bound=Callable[..., Any])
_TOOL_NAME = re.compile(r"[^\s,()\[\]'\"]+(?:\([^)]{0,500}\))?")

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NO_GRANT = Grant()


class _Instructions:
    """Text held as UTF-8. One emoji makes a `str` take four bytes a character, which doubles a library's memory."""

    def __get__(self, skill: "Skill | None", owner: type) -> str:
        return str(vars(skill)["instructions"], "utf-8") if skill else ""

    def __set__(self, skill: "Skill", text: str | bytes) -> None:
        vars(skill)["instructions"] = text if isinstance(text, bytes) else text.encode(errors="replace")


@dataclass(eq=False, repr=False)
class Skill:
    """Instructions, resources and scripts, under a name and a description that says when to use them.

    Sources make one for each `SKILL.md`. Make your own to define a skill in code.

    Args:
        name: What the model calls it.
        description: What it does and when to use it. The model sees this before it loads the skill.
        instructions: What the model is given when it loads the skill.
        tools: LangChain tools that stay hidden until the skill is loaded.

    Raises:
        ConfigurationError: The name or the description is blank.

    Example:
        ```python
        skill = Skill("greeter", "Greets people.", "Run `greet` with the person's name.")

        @skill.script
        def greet(name: str) -> str:
            return f"Hello, {name}!"
        ```
    """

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
    has_script_files: bool = True
    """False when neither its folder nor the shared files of its `shared_root` hold a script."""
    explicit_only: bool = False
    """Whether Codex's `agents/openai.yaml` forbids a model to load it unasked."""
    nested: tuple[str, ...] = ()
    """The folders inside that are skills of their own, even unusable ones, and so no part of this one."""
    origin: str | None = None
    """Where a remote skill came from, shown to the model and to whoever approves its scripts."""
    needs_approval: bool = False
    """Whether its scripts pause for approval whatever the toolkit's `approval` says."""
    is_foreign: bool = False
    """Whether it came from a store or a server. What such a skill declares is only a request."""
    is_saved: bool = False
    """Whether an agent saved it. Such a skill gets no grant, unlocks no tool and wins no name."""
    tenant: str | None = None
    """The tenant that it belongs to, if it is not the application's own."""
    pin: str | None = None
    """Names this version, for a source that holds a loaded skill as it was."""
    shared_root: Path | None = None
    """The plugin, archive or repository around it, whose other files it may read and run."""
    neighbours: tuple[Path, ...] = ()
    """The folder of every skill in `shared_root`, this one's included, whether it is listed, shadowed or skipped."""
    plugin: str | None = None
    """The name of its plugin, whose folder is `shared_root` if the source was given all of it."""
    confirm: Callable[["Skill"], Awaitable["Skill | None"]] | None = None
    """How its source answers `confirmed`, if the source's listing can be out of date."""
    grant: Grant = _NO_GRANT
    """What the application allows its runs. Set by `SkillSource.granted`."""
    pins: Pins | None = None
    """The packages and programs that a lock file gives it."""
    resources: dict[str, str | bytes | SkillFunction] = field(default_factory=dict)
    """The resources added in code. `list_files` gives those in the folder."""
    scripts: dict[str, SkillFunction] = field(default_factory=dict)
    """The scripts added in code."""
    _scripts_added: ClassVar[int] = 0  # to any skill, so that a listing knows when to look for scripts again

    def __post_init__(self) -> None:
        if not self.name.strip() or not self.description.strip():
            raise ConfigurationError(f"A skill needs a name and a description; {self.name!r} lacks one.")

    def __repr__(self) -> str:
        return f"Skill(name={self.name!r}, description={self.description!r})"

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import skill_html

        return skill_html(self)

    @property
    def _path_text(self) -> str:
        """`path` as text. Empty for a skill with no folder."""
        return str(self.path or "")

    @property
    def when_to_use(self) -> str:
        """The front matter's `when_to_use`, on one line. Empty if there is none."""
        given = self.front_matter.get("when_to_use") or self.front_matter.get("when-to-use")
        if given is None:
            return ""
        return " ".join("; ".join(_texts(given)).split())

    @property
    def summary(self) -> str:
        """What a catalog says of the skill: its description, then its `when_to_use`."""
        when = self.when_to_use
        if when in self.description:
            return self.description
        return f"{self.description} {when}"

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
        """Whether it is left to the user's `/name`, by `disable-model-invocation` or by Codex's policy."""
        flag = self.front_matter.get("disable-model-invocation")
        return self.explicit_only or (flag is not None and as_flag(flag) is True)

    @property
    def forks(self) -> bool:
        """Whether it asks, by `context: fork`, for its work to be done by a sub-agent."""
        return str(self.front_matter.get("context")).strip().lower() == "fork"

    @property
    def user_invocable(self) -> bool:
        """Whether a user's `/name` may load it. `user-invocable: false` forbids that."""
        return as_flag(self.front_matter.get("user-invocable")) is not False

    @property
    def has_scripts(self) -> bool:
        """Whether there is something to run: a script in its files or shared files, or one added in code.

        A folder that it is granted to read counts too, since scripts may lie there.
        """
        has_files = self.has_script_files or bool(self.grant.read)
        return bool(self.scripts) or (has_files and self.path is not None)

    def with_changes(self, **fields: Any) -> Self:
        """Return a copy with other values for `fields`.

        Unlike `dataclasses.replace`, this leaves a large library's instructions on disk.
        """
        changed = copy.copy(self)
        for name, value in fields.items():
            setattr(changed, name, value)
        return changed

    def add_resource(self, name: str, content: str | bytes) -> None:
        """Add a resource whose content never changes.

        Args:
            name: The name under which the model reads it.
            content: Text, or the bytes of a file such as an image.
        """
        self.resources[name] = content

    @overload
    def resource(self, function: F, *, name: str | None = None, description: str | None = None) -> F: ...
    @overload
    def resource(self, *, name: str | None = None, description: str | None = None) -> Callable[[F], F]: ...
    def resource(self, function: Any = None, *, name: str | None = None, description: str | None = None) -> Any:
        """Add a resource that is computed at each read. Use it as a decorator, or call it with a bound method.

        Args:
            function: A sync or async function. It may take the caller's `runtime`, and needs nothing else.
            name: The resource's name. The default is the function's.
            description: What the model is told of it. The default comes from the docstring.

        Returns:
            The function, unchanged.

        Raises:
            ConfigurationError: The function has another parameter with no default.
        """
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
        """Add a script that runs in this process, unconfined. Use it as a decorator, or call it with a bound method.

        Args:
            function: A sync or async function. The model's arguments are checked against its type annotations.
                A parameter named `runtime` gets the caller's runtime.
            name: The script's name. The default is the function's.
            description: What the model is told of it. The default comes from the docstring.

        Returns:
            The function, unchanged.
        """
        if function is None:
            return lambda function: self.script(function, name=name, description=description)
        script = SkillFunction(function, name, description)
        self.scripts[script.name] = script
        Skill._scripts_added += 1
        return function

    # A source that fetches lazily overrides the methods below.

    async def read_instructions(self) -> str:
        """Return the instructions, as written."""
        return self.instructions

    async def list_files(self) -> list[str]:
        """List the folder's files by relative name."""
        return await call_maybe_async(bundled_files, self.path, self.nested) if self.path else []

    def files_digest(self) -> str:
        """Return a value that changes whenever a file of the folder does. It blocks."""
        return folder_digest(self.path) if self.path else ""

    def content_digest(self) -> str:
        """Return a value that changes whenever the skill's text or files do. It blocks."""
        fixed = {name: value for name, value in self.resources.items() if not isinstance(value, SkillFunction)}
        text = self.files_digest() or (self.description, self.instructions)
        parts = (text, fixed, sorted(self.scripts))
        return "sha256:" + hashlib.sha256(ascii(parts).encode()).hexdigest()

    async def confirmed(self) -> "Skill | None":
        """Return the skill as its origin has it now, or None if it is gone. Called before each load, read and run."""
        if self.confirm is not None:
            return await self.confirm(self)
        return self if await self.still_exists() else None

    async def still_exists(self) -> bool:
        """Ask the origin whether the skill is still there."""
        return self.confirm is None or await self.confirm(self) is not None

    async def fetch(self, name: str | None = None) -> None:
        """Make sure that the file `name`, or else every file, is present under `path`."""


def as_flag(value: Any) -> bool | None:
    """Read a YAML value that was kept as text as true or false. Return None if it is neither."""
    if not isinstance(value, str | int):
        return None
    return _FLAGS.get(str(value).strip().lower())


def _texts(value: Any) -> list[str]:
    """Return a value's text, or the distinct texts in its list, so that a repeated YAML alias adds nothing."""
    entries = value if isinstance(value, list | tuple) else [value]
    return list(dict.fromkeys(entry for entry in entries if isinstance(entry, str)))


def _tool_names(value: Any) -> list[str]:
    names = []
    for text in _texts(value):
        names += _TOOL_NAME.findall(text)
    return list(dict.fromkeys(names))
