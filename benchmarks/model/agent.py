"""The agent, in a process of its own: a request on each line of stdin, an answer on each line of stdout.

python agent.py SETUP FOLDER BASE_URL MODEL
"""

import contextlib
import json
import sys
from pathlib import Path

SYSTEM_PROMPTS = {"no-system-prompt": None, "system-prompt": "You are a helpful assistant. Keep your answers short."}


def make_agent(setup, folder, url, model):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from langchain_agent_skills import SkillToolkit

    chat = ChatOpenAI(model=model, base_url=url, api_key="unused", max_retries=0, use_responses_api=False)
    toolkit = SkillToolkit(folder / "skills", workspace_root=folder / "workspaces")
    return create_agent(chat, system_prompt=SYSTEM_PROMPTS[setup], middleware=[toolkit.middleware()])


def main(setup, folder, url, model):
    answers = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        agent = make_agent(setup, Path(folder), url, model)
        for line in sys.stdin:
            try:
                messages = agent.invoke({"messages": [{"role": "user", "content": json.loads(line)}]})["messages"]
                outcome = {"reply": messages[-1].text, "error": None}
            except Exception as error:
                outcome = {"reply": "", "error": f"{type(error).__name__}: {error}"}
            print(json.dumps(outcome), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
