"""One measurement in a new process: `python -m benchmarks.probe MEASURE NAME LIBRARY`, with requests as JSON on stdin.

Imports come before the clock starts, for every library alike. What a library imports lazily is timed.
"""

import asyncio
import gc
import json
import logging
import statistics
import sys
import time
import uuid
import warnings
from pathlib import Path

import psutil


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def timed_cold(function):
    gc.collect()  # or the garbage of the imports is charged to whoever comes next
    return timed(function)


def size_of(*parts):
    return sum(len(part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)) for part in parts)


def langchain_side(name):
    """A function from a library to its middleware, and one that finds its skills and counts them."""
    if name == "ours":
        from langchain_agent_skills import SkillToolkit

        return lambda library: SkillToolkit(library).middleware(), lambda library: len(
            SkillToolkit(library).list_skills()
        )
    from deepagents.backends import FilesystemBackend
    from deepagents.middleware.skills import SkillsMiddleware

    def middleware(library):
        return SkillsMiddleware(backend=FilesystemBackend(root_dir=library, virtual_mode=True), sources=["/"])

    return middleware, lambda library: len(middleware(library).before_agent({}, None, {})["skills_metadata"])


def discovery(name, library, requests):
    if name == "agent-framework":
        from agent_framework import FileSkillsSource

        seconds, found = timed_cold(lambda: len(asyncio.run(FileSkillsSource(library).get_skills(None))))
    elif name == "pydantic-ai-skills":
        from pydantic_ai import Agent
        from pydantic_ai.models.test import TestModel
        from pydantic_ai_skills import SkillsCapability

        class Timed(SkillsCapability):
            """It lists the folders when it is made, and reads their front matter when a run starts."""

            async def for_run(self, context):
                started = time.perf_counter()
                ready = await super().for_run(context)
                reading.append(time.perf_counter() - started)
                return ready

        reading = []
        seconds, capability = timed_cold(lambda: Timed(library))
        Agent(TestModel(call_tools=[]), capabilities=[capability]).run_sync("Hi")
        seconds, found = seconds + reading[0], len(capability.skill_names)
    else:
        import langchain.agents  # noqa: F401

        discover = langchain_side(name)[1]
        seconds, found = timed_cold(lambda: discover(library))
    return {"discovery": seconds, "found": found}


def turns(name, library, requests):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.memory import InMemorySaver

    class Instant(BaseChatModel):
        _llm_type = "instant"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, **options):
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done."))])

    def turn(agent, text):
        return timed(lambda: agent.invoke({"messages": [text]}, {"configurable": {"thread_id": uuid.uuid4().hex}}))[0]

    make, saver = langchain_side(name)[0], InMemorySaver()
    memory = psutil.Process().memory_info().rss
    building, agent = timed_cold(lambda: create_agent(Instant(), middleware=[make(library)], checkpointer=saver))
    result = {"first_turn": building + turn(agent, requests[0])}
    result["memory"] = psutil.Process().memory_info().rss - memory
    result["checkpoint"] = sum(len(blob) for _, blob in saver.blobs.values())
    # Each turn is a new thread and a request never seen before, so no cached search result helps.
    pairs = {"saved": (agent, create_agent(Instant(), checkpointer=InMemorySaver()))}
    if name == "ours":
        pairs["unsaved"] = (create_agent(Instant(), middleware=[make(library)]), create_agent(Instant()))
    for kind, (ours, bare) in pairs.items():
        times = [(turn(ours, text), turn(bare, text)) for text in requests[1 : 301 if name == "ours" else 4]]
        with_skills, without = (statistics.median(side) for side in zip(*times, strict=True))
        result[f"turn_{kind}"], result[f"over_bare_{kind}"] = with_skills, with_skills / without
    return result


def characters(name, library, requests):
    """Prompt text and tool definitions that a first model call gains."""
    if name == "agent-framework":
        from agent_framework import AgentSession, SessionContext, SkillsProvider

        context = SessionContext(input_messages=[])
        asyncio.run(
            SkillsProvider.from_paths(library).before_run(agent=None, session=AgentSession(), context=context, state={})
        )
        return {"characters": size_of(*context.instructions, *(tool.to_json_schema_spec() for tool in context.tools))}
    if name == "pydantic-ai-skills":
        from pydantic_ai import Agent
        from pydantic_ai.messages import ModelResponse, TextPart
        from pydantic_ai.models.function import FunctionModel
        from pydantic_ai_skills import SkillsCapability

        def measure(messages, info):
            tools = [
                {"name": t.name, "description": t.description, "parameters": t.parameters_json_schema}
                for t in info.function_tools
            ]
            return ModelResponse([TextPart(str(size_of(info.instructions or "", *tools)))])

        return {
            "characters": int(
                Agent(FunctionModel(measure), capabilities=[SkillsCapability(library)]).run_sync("Hi").output
            )
        }
    from langchain.agents import create_agent

    from langchain_agent_skills.testing import ScriptedModel

    model = ScriptedModel(lambda sent: "Done.")
    agent, added = create_agent(model, middleware=[langchain_side(name)[0](library)]), []
    for text in requests[: 100 if name == "ours" else 1]:
        agent.invoke({"messages": [text]})
        sent = model.inputs.pop()
        added.append(size_of(*(str(message.text) for message in sent.messages), *sent.tools) - len(text))
    return {"characters": max(added)}


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    measure, name, library = sys.argv[1:]
    for file in Path(library).glob("*/SKILL.md"):  # so that no library is timed on the disk
        file.read_bytes()
    print(json.dumps(globals()[measure](name, library, json.load(sys.stdin))))
