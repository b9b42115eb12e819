"""Skills that are already objects."""

from typing import Any

from langgraph.runtime import Runtime

from langchain_agent_skills.skill import Listing, Skill
from langchain_agent_skills.sources.base import SkillSource


class InMemorySource(SkillSource):
    """A fixed set of `Skill` objects.

    Args:
        *skills: The skills. Of two with one name, the first wins.

    Example:
        ```python
        source = InMemorySource(Skill("greeter", "Greets people.", "Be warm.")).prefixed("team")
        ```
    """

    def __init__(self, *skills: Skill) -> None:
        self._listing = Listing(skills)

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        """Return the skills. They are the same for every caller."""
        return self._listing
