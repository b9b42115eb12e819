"""Skills in a LangGraph store: the source, the stored items, and each worker's copy of them."""

from langchain_agent_skills.sources.store.source import StoreSource

__all__ = ["StoreSource"]
