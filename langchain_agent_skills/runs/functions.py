"""Calling a code skill's function on a model's behalf."""

import logging
from collections.abc import Mapping
from typing import Any

from langgraph.errors import GraphBubbleUp

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import SkillFunction
from langchain_agent_skills.thread import Caller

logger = logging.getLogger("langchain_agent_skills")


async def run_function(caller: Caller, function: SkillFunction, arguments: Mapping[str, Any]) -> str | bytes:
    """A failure becomes the model's error. An interrupt or a hand-off passes through."""
    try:
        return await function.run(arguments, caller.tool_runtime)
    except (GraphBubbleUp, SkillError):
        raise
    except (Exception, SystemExit) as error:
        logger.warning("The skill function %s raised.", function.name, exc_info=True)
        raise SkillError(f"{function.name} raised {type(error).__name__}: {error}") from error
