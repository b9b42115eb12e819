"""What a `permissions` function is asked."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from langchain_agent_skills.skill import Skill


@dataclass(frozen=True, kw_only=True)
class PermissionRequest:
    """Packages or hosts that a run wants and that no grant gives.

    Attributes:
        skill: The skill that wants them. None for a command that names no skill.
        hosts: Hosts, each with an optional port.
        packages: Python requirements, such as `pypdf>=5`.
        npm: npm packages.
        reason: Why, in the model's words. Empty when the need was found by reading the script.
        runtime: LangGraph's `ToolRuntime`, with the caller's `context`.
    """

    skill: Skill | None
    hosts: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    reason: str = ""
    runtime: Any = None


Verdict = bool | Literal["ask"]
Permissions = Literal["known", "ask", "none"] | Callable[[PermissionRequest], Verdict | Awaitable[Verdict]]
