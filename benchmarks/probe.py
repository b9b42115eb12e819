"""One measurement in a new process: `python probe.py MEASURE NAME LIBRARY`, with its arguments as JSON on stdin.

It uses only what the baseline commit has too, and `PYTHONPATH` decides which version "ours" is.
Imports come before the clock starts, for every library alike. What a library imports lazily is timed.
"""

import asyncio
import gc
import json
import logging
import os
import random
import re
import statistics
import sys
import time
import uuid
import warnings
from pathlib import Path

import psutil

FRESH_SECONDS = 2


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


def discovery(name, library):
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


def instant_agent(*middleware, saver=None):
    """An agent whose model answers at once."""
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Instant(BaseChatModel):
        _llm_type = "instant"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *_, **options):
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done."))])

    return create_agent(Instant(), middleware=middleware, checkpointer=saver)


def turn(agent, text, **options):
    config = {"configurable": {"thread_id": uuid.uuid4().hex}}
    return timed(lambda: agent.invoke({"messages": [text]}, config, **options))[0]


def resident():
    return psutil.Process().memory_info().rss


def walk(library):
    for folder, _, files in os.walk(library):
        for file in files:
            os.stat(os.path.join(folder, file))


def percentile_99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


def turns(name, library, requests, later=0, edit=False, unsaved=False):
    from langgraph.checkpoint.memory import InMemorySaver

    make, saver, bare = langchain_side(name)[0], InMemorySaver(), instant_agent(saver=InMemorySaver())
    result = {"walk": timed_cold(lambda: walk(library))[0]}
    memory = resident()
    building, agent = timed_cold(lambda: instant_agent(make(library), saver=saver))
    result["first_turn"] = building + turn(agent, requests[0])
    result["memory"] = resident() - memory
    result["checkpoint"] = sum(len(blob) for _, blob in saver.blobs.values())
    if not later:
        return result
    time.sleep(FRESH_SECONDS)  # so that the next turn looks for edits
    # Each turn is a new thread and a request never seen before, so no cached search result helps.
    ours, theirs = zip(*[(turn(agent, text), turn(bare, text)) for text in requests[1 : later + 1]], strict=True)
    result |= {
        "second_turn": ours[0],
        "turn": statistics.median(ours),
        "over_bare": statistics.median(ours) / statistics.median(theirs),
        "over_bare_99": percentile_99(ours) / percentile_99(theirs),
    }
    if edit:
        with next(Path(library).glob("*/SKILL.md")).open("a") as file:
            file.write("Edited.\n")
        time.sleep(FRESH_SECONDS)
        result["edit"] = turn(agent, requests[-1])
    if unsaved:
        agent, bare = instant_agent(make(library)), instant_agent()
        ours, theirs = zip(*[(turn(agent, text), turn(bare, text)) for text in requests[1 : later + 1]], strict=True)
        result["over_bare_unsaved"] = statistics.median(ours) / statistics.median(theirs)
    return result


def tenants(name, library, requests, counts):
    """A returning tenant's turn. Each tenant sees its own three quarters of the library, and they come in rotation."""
    from langchain_agent_skills import SkillToolkit

    toolkit, result = SkillToolkit(library), {}
    toolkit.search(requests[0])
    numbers = {skill.name: number for number, skill in enumerate(toolkit.list_skills())}
    draws = [random.Random(tenant).randbytes(len(numbers)) for tenant in range(max(counts) + 1)]

    def may_see(skill, runtime):
        return draws[runtime.context][numbers[skill.name]] >= 64

    for count in counts:
        agent, bare, memory = instant_agent(toolkit.filtered(may_see).middleware()), instant_agent(), resident()
        for tenant in range(1, count + 1):
            turn(agent, requests[0], context=tenant)
        times = [(turn(agent, text, context=n % count + 1), turn(bare, text)) for n, text in enumerate(requests[1:201])]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        result[count] = {"turn": ours, "over_bare": ours / theirs, "memory": resident() - memory}
    return result


def additions(library):
    """A function from a thread's requests to the text that its last model call gains, tools aside."""
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    from langchain_agent_skills import SkillToolkit
    from langchain_agent_skills.testing import ScriptedModel

    model, toolkit = ScriptedModel(lambda sent: "Done."), SkillToolkit(library)
    agent = create_agent(model, middleware=[toolkit.middleware()], checkpointer=InMemorySaver())

    def added(*requests):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        for text in requests:
            agent.invoke({"messages": [text]}, config)
        sent = model.inputs[-1]
        model.inputs.clear()
        typed = [str(message.text) for message in sent.messages if message.type == "human"]
        return [sent.system, *(text.removeprefix(request) for text, request in zip(typed, requests, strict=True))]

    return toolkit, added


def names_in(texts):
    """The names that open a line of a list, without the folder that tells namesakes apart."""
    return set(re.findall(r"(?m)^(?:- )?(?:[^\s:<]*/)?([^\s:/<]+)(?=:|$)", "\n".join(texts)))


def catalog(name, library, requests):
    """What the model is shown of a large library, and how search ranks it."""
    toolkit, added = additions(library)
    queries = [request["query"] for request in requests]
    first, thread = [added(query) for query in queries], added(*queries[:: max(len(queries) // 50, 1)][:50])
    shown = [request["skill"] in names_in(texts) for request, texts in zip(requests, first, strict=True)]
    return {
        "rankings": [[skill.name for skill in toolkit.search(query, 20)] for query in queries],
        "shown": statistics.mean(shown),
        "candidates": statistics.median(len(names_in(texts[1:])) for texts in first),
        "first_request": max(size_of(*texts) for texts in first),
        "thread": size_of(*thread),
        "unanswered": sum(not text for text in thread[1:]),
        "small_talk": sum(size_of(added(queries[0], text)[-1]) for text in ("Thanks!", "go on")),
    }


def names_shown(name, library, request):
    toolkit, added = additions(library)
    for_the_model = {skill.name for skill in toolkit.list_skills() if not skill.user_only}
    return len(names_in(added(request)) & for_the_model) / len(for_the_model)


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
    print(json.dumps(globals()[measure](name, library, **json.load(sys.stdin))))
