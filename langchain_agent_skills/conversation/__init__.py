"""What a model is sent, and the record of it."""

from langchain_agent_skills.conversation.broken_calls import broken_reply
from langchain_agent_skills.conversation.listener import listening
from langchain_agent_skills.conversation.model_call import ModelResult
from langchain_agent_skills.conversation.prepare import prepare
from langchain_agent_skills.conversation.tool_list import DISPATCHER

__all__ = ["DISPATCHER", "ModelResult", "broken_reply", "listening", "prepare"]
