"""What `Search` asks of an index."""

from typing import Protocol

from langchain_agent_skills.skill import Listing, Skill


class Index(Protocol):
    """Ranks skills for a query. One index serves every caller, and follows their listings by itself."""

    async def rank(self, listing: Listing, query: str, k: int) -> list[Skill]:
        """Return at most `k` of `listing.for_model`, best first."""
