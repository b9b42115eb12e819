"""What a model is sent, and the record of it.

`ModelStep` makes one model call. `prepare` reads the `ledger` of what was sent before and works out the news,
`model_call` adds both to the request, and `replies` makes the answer fit to run. A conversation only grows: what a
model was sent once is sent again unchanged.
"""

from langchain_agent_skills.conversation.commands import commands_in, current_turn
from langchain_agent_skills.conversation.model_call import StepResult
from langchain_agent_skills.conversation.step import ModelStep
from langchain_agent_skills.conversation.tool_list import DISPATCHER

__all__ = ["DISPATCHER", "ModelStep", "StepResult", "commands_in", "current_turn"]
