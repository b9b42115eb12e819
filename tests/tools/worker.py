"""A worker process: `worker.py URL THREAD SHELL ask|approve|resume`. It prints the outcome, then waits to be killed."""

import json
import sys

from langchain.agents import create_agent
from langgraph.checkpoint.postgres import PostgresSaver

from langchain_agent_skills import SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel
from tests.support import Agent, answers, load, run


def respond(sent):
    steps = [load("kit"), run("kit", "job.sh"), "Done."]
    return steps[sum(message.type == "ai" for message in sent)]


url, thread, shell, step = sys.argv[1:]
with PostgresSaver.from_conn_string(url) as saver:
    saver.setup()
    model, toolkit = ScriptedModel(respond), SkillToolkit("kit", approval=True)
    if shell == "graph":
        agent = Agent(create_skill_graph(model, toolkit, checkpointer=saver))
    else:
        agent = Agent(create_agent(model, middleware=[toolkit.middleware()], checkpointer=saver))
    if step == "ask":
        result = agent.ask(thread=thread)
    else:
        result = agent.decide({"type": "approve"}, thread) if step == "approve" else agent.send(None, thread)
    skills = [entry["name"] for entry in agent.state(thread)["loaded_skills"]["skills"]]
    print(json.dumps({"paused": "__interrupt__" in result, "answers": answers(result), "skills": skills}), flush=True)
    sys.stdin.read()
