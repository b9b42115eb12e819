"""The application's tools, as it passes them to a toolkit or a grant."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.tools import tool as make_tool

from langchain_agent_skills.errors import ConfigurationError

ToolLike = BaseTool | Callable[..., Any]


def as_tool(given: ToolLike) -> BaseTool:
    """Return `given` as a LangChain tool, and the same one each time."""
    return given if isinstance(given, BaseTool) else _function_tool(given)


@lru_cache(maxsize=1024)
def _function_tool(function: Callable[..., Any]) -> BaseTool:
    return make_tool(function)


def tools_by_name(option: str, given: object) -> dict[str, BaseTool]:
    """Return a list of tools and functions by name, or raise a `ConfigurationError` that names `option`."""
    if isinstance(given, str | BaseTool) or not isinstance(given, Iterable):
        raise ConfigurationError(f"{option} needs a list of tools, not {type(given).__name__}.")
    tools = {}
    for item in given:
        if not isinstance(item, BaseTool) and not callable(item):
            raise ConfigurationError(f"{option} needs tools or functions, not {type(item).__name__}.")
        tool = as_tool(item)
        tools[tool.name] = tool
    return tools
