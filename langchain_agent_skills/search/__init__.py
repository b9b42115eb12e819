"""Ranking skills for a request, by keywords and by meaning."""

from langchain_agent_skills.search.engine import Search

__all__ = ["Search"]
