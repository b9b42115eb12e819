"""One library's agent, in a process of its own: a request on each line of stdin, an answer on each line of stdout.

    python agents.py LIBRARY FOLDER BASE_URL MODEL

Each is set up as its own documentation shows, with its defaults, and with whatever it needs to run scripts.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

SYSTEM_PROMPT = "You are a helpful assistant. Keep your answers short."


def chat_model(url, model):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=model, base_url=url, api_key="unused", max_retries=0, use_responses_api=False)


def asking(graph):
    return lambda request: graph.invoke({"messages": [{"role": "user", "content": request}]})["messages"][-1].text


def ours(folder, url, model):
    from langchain.agents import create_agent

    from langchain_agent_skills import SkillToolkit

    toolkit = SkillToolkit(folder / "skills", workspace_root=folder / "workspaces")
    return asking(create_agent(chat_model(url, model), system_prompt=SYSTEM_PROMPT, middleware=[toolkit.middleware()]))


def released(folder, url, model):
    sys.path.insert(0, str(folder / "released"))
    import langchain_agent_skills

    assert Path(langchain_agent_skills.__file__).is_relative_to(folder), "The working copy was imported instead."
    return ours(folder, url, model)


def deepagents(folder, url, model):
    from deepagents import create_deep_agent
    from deepagents.backends import LocalShellBackend

    # Real paths, so that the path at which the model reads a skill also works in its commands.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    backend = LocalShellBackend(root_dir=folder, virtual_mode=False, env={"PATH": path})
    skills = [f"{folder / 'skills'}/"]
    return asking(
        create_deep_agent(chat_model(url, model), system_prompt=SYSTEM_PROMPT, backend=backend, skills=skills)
    )


def pydantic_ai_skills(folder, url, model):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai_skills import SkillsCapability

    # Many local models' templates drop every system message but the first.
    profile = {"openai_chat_supports_multiple_system_messages": False, "supports_inline_system_prompts": False}
    chat = OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key="unused"), profile=profile)
    # With enough retries, only the common cap on model calls ends a request.
    agent = Agent(chat, instructions=SYSTEM_PROMPT, capabilities=[SkillsCapability(folder / "skills")], retries=100)
    return lambda request: agent.run_sync(request).output


LIBRARIES = {"ours": ours, "cb2f164": released, "deepagents": deepagents, "pydantic-ai-skills": pydantic_ai_skills}


def main(library, folder, url, model):
    answers = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        ask = LIBRARIES[library](Path(folder), url, model)
        for line in sys.stdin:
            try:
                outcome = {"reply": ask(json.loads(line)), "error": None}
            except Exception as error:
                outcome = {"reply": "", "error": f"{type(error).__name__}: {error}"}
            print(json.dumps(outcome), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
