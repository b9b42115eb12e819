"""Ranking skills for a request, by keywords and by meaning.

`Search` merges the two rankings. Each index, with the library behind it, is imported only when it is needed.
"""

from langchain_agent_skills.search.engine import Search

__all__ = ["Search"]
