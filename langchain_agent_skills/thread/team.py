"""What the layers below `agent/` know of sub-agents."""

from dataclasses import dataclass
from typing import Any, Protocol

from langchain_agent_skills._util import Content
from langchain_agent_skills.skill import Skill

MAX_DEPTH = 2
"""A sub-agent may start sub-agents, and those may not."""


@dataclass(frozen=True)
class Assignment:
    """Where an agent stands among sub-agents. The defaults are those of the application's own agent."""

    skill_name: str | None = None
    """The skill that it was started for."""
    depth: int = 0
    is_gated: bool = False
    """Whether its task comes from an agent that has read a skill that needs approval."""

    @property
    def may_delegate(self) -> bool:
        """Whether it may start sub-agents of its own."""
        return self.depth < MAX_DEPTH


class Subagents(Protocol):
    """Starts a toolkit's sub-agents. Each method takes the `Caller`, and returns a tool's answer and its artifact."""

    async def delegate(self, caller: Any, task: str, skill_name: str | None) -> tuple[Content, dict[str, Any]]:
        """Have a sub-agent do a task."""

    async def fork(self, caller: Any, skill: Skill) -> tuple[Content, dict[str, Any]]:
        """Have a sub-agent apply a skill to the latest request."""
