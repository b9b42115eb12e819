"""Small builders that the tests share."""

import asyncio
import time
from pathlib import Path

from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command

from langchain_agent_skills.testing import tool_call

ROOT = Path(__file__).parent.parent
ECHO = "import json, sys\nprint(json.dumps(sys.argv[1:]))\n"


def write_skill(folder, name=None, description="Does a thing.", body="Do it.", files=None, extra=""):
    folder.mkdir(parents=True, exist_ok=True)
    text = f"---\nname: {name or folder.name}\ndescription: {description}\n{extra}---\n{body}\n"
    for relative, content in {"SKILL.md": text, **(files or {})}.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def use(toolkit, tool_name, thread="t", **args):
    """Invoke one tool on its own, and return its message."""
    tool = next(tool for tool in toolkit.middleware().tools if tool.name == tool_name)
    return tool.invoke(tool_call(tool_name, **args), {"configurable": {"thread_id": thread}})


def load(name):
    return tool_call("load_skill", skill_name=name)


def run(skill, script, args=()):
    return tool_call("run_skill_script", skill_name=skill, script_name=script, args=list(args))


def answers(result):
    return [message.text for message in result["messages"] if message.type == "tool"]


def names(toolkit, **caller):
    return [skill.name for skill in toolkit.list_skills(**caller)]


def on(thread):
    return {"configurable": {"thread_id": thread}} if thread else {}


def wrapped_graph(model, toolkit, tools=(), system_prompt=None, context_schema=None, **options):
    """An agent as users build one by hand, over a plain `MessagesState`."""
    llm = toolkit.wrap(model).bind_tools(tools)
    system = (
        [SystemMessage(system_prompt) if isinstance(system_prompt, str) else system_prompt] if system_prompt else []
    )

    def call(state):
        return {"messages": [llm.invoke([*system, *state["messages"]])]}

    async def acall(state):
        return {"messages": [await llm.ainvoke([*system, *state["messages"]])]}

    def route(state):
        return tools_condition(state) if state["messages"] else END

    def after_tools(state):
        last = node.tools_by_name.get(state["messages"][-1].name)
        return END if last and last.return_direct else "model"

    node = toolkit.tool_node([tool for tool in tools if not isinstance(tool, dict)])
    builder = StateGraph(MessagesState, context_schema=context_schema)
    builder.add_node("model", RunnableLambda(call, acall))
    builder.add_node("tools", node)
    builder.add_edge(START, "model").add_conditional_edges("model", route).add_conditional_edges("tools", after_tools)
    return builder.compile(**options)


class Agent:
    def __init__(self, graph, mode="sync"):
        self.graph, self.mode = graph, mode

    def ask(self, text="Go.", thread="t", **options):
        return self.send({"messages": [{"role": "user", "content": text}]}, thread, **options)

    def decide(self, decision, thread="t", **options):
        return self.send(Command(resume={"decisions": [decision]}), thread, **options)

    def send(self, value, thread="t", **options):
        if self.mode == "sync":
            return self.graph.invoke(value, on(thread), **options)
        return asyncio.run(self.graph.ainvoke(value, on(thread), **options))

    def stream(self, text="Go.", thread="t", **options):
        value = {"messages": [{"role": "user", "content": text}]}

        async def collect():
            return [event async for event in self.graph.astream(value, on(thread), **options)]

        return list(self.graph.stream(value, on(thread), **options)) if self.mode == "sync" else asyncio.run(collect())

    def state(self, thread="t"):
        return self.graph.get_state(on(thread)).values


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.02)
    return result


def command(line, **more):
    return tool_call("run_workspace_command", command=line, **more)


def write(path, content):
    return tool_call("write_workspace_file", path=path, content=content)


def resume_all(result, kind="approve"):
    return Command(resume={pause.id: {"decisions": [{"type": kind}]} for pause in result["__interrupt__"]})
