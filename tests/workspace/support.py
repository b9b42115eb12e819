from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import SkillToolkit, SubprocessRunner
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, use


def obey(sent):
    """Runs the user's first line as a command, and repeats the result."""
    if sent[-1].type == "tool":
        return sent[-1].text
    return tool_call("run_workspace_command", command=first_line(sent[-1]))


def first_line(message):
    return message.content.split("\n")[0] if isinstance(message.content, str) else message.content[0]["text"]


def toolkit_on(root, *sources, **options):
    return SkillToolkit(*sources, workspace_root=root, workspace_tools=True, **{"runner": SubprocessRunner()} | options)


def simple_agent(toolkit, model=None, **options):
    model = model or ScriptedModel(obey)
    return Agent(create_agent(model, middleware=[toolkit.middleware()], checkpointer=InMemorySaver(), **options))


def command(toolkit, line, **more):
    return use(toolkit, "run_workspace_command", command=line, **more)


def read(toolkit, path, **more):
    return use(toolkit, "read_workspace_file", path=path, **more).text
