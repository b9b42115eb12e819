"""The bundled skills behind a LangGraph server, as a middleware agent and as a graph."""

from langchain.agents import create_agent
from scripted_tour import next_step

from langchain_agent_skills import BUNDLED_SKILLS, SkillToolkit, create_skill_graph
from langchain_agent_skills.models import is_configured, openai_model
from langchain_agent_skills.testing import ScriptedModel

model = openai_model() if is_configured() else ScriptedModel(next_step)

toolkit = SkillToolkit(
    BUNDLED_SKILLS,
    approval=True,
    workspace_tools=True,
    catalog_budget=1000,  # small enough that four skills show how search works; leave it out in your own
)

# The server supplies the checkpointer that approval needs.
agent = create_agent(model, middleware=[toolkit.middleware()])
graph = create_skill_graph(model, toolkit)
