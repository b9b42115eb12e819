"""Stores what a user of one release would have: threads, workspaces and skills in a store.

Run it with that release on the import path, and the folder to fill as its argument. It uses documented names only.
"""

import base64
import json
import shutil
import sys
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langchain_agent_skills import Skill, SkillToolkit, StoreSource, SubprocessRunner, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel, tool_call

SHELLS = ("middleware", "graph")
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})
SKILL_FILES = {
    "ledger/SKILL.md": "---\nname: ledger\ndescription: Books payments.\n---\nBook each payment once.\n",
    "ledger/scripts/pay.sh": 'echo "$1" >> paid.txt; echo "paid $1"\n',
    "ledger/assets/seal.bin": "\0\1\2",
    "review/SKILL.md": "---\nname: review\ndescription: Reviews a file.\n---\nReview $ARGUMENTS line by line.\n",
}


def write_skills(folder):
    for name, text in SKILL_FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def build_agent(shell, model, toolkit, saver):
    if shell == "graph":
        return create_skill_graph(model, toolkit, checkpointer=saver)
    return create_agent(model, middleware=[toolkit.middleware()], checkpointer=saver)


def pay(payee):
    return tool_call("run_skill_script", skill_name="ledger", script_name="scripts/pay.sh", args=[payee])


def dump_thread(saver, config):
    """Return a thread's checkpoints, oldest first, in the checkpointer's own encoding."""
    rows = []
    for saved in reversed(list(saver.list(config))):
        kind, data = saver.serde.dumps_typed(saved._asdict())
        rows.append([kind, base64.b64encode(data).decode()])
    return rows


def freeze_threads(toolkit):
    threads = {}
    for shell in SHELLS:
        for moment in ("waiting", "crashed"):
            saver, config = InMemorySaver(), {"configurable": {"thread_id": f"{shell}/{moment}"}}
            steps = ["Reviewed.", tool_call("load_skill", skill_name="ledger"), pay("ann"), pay("bob"), "Paid."]
            agent = build_agent(shell, ScriptedModel(steps), toolkit, saver)
            toolkit.workspace(f"{shell}/{moment}").write("in/notes.txt", "Grüße")
            agent.invoke({"messages": ["/review notes.txt"]}, config)
            agent.invoke({"messages": ["Pay ann, then bob."]}, config)
            agent.invoke(APPROVE, config)
            threads[f"{shell}/{moment}"] = dump_thread(saver, config)
            if moment == "crashed":  # the second run leaves its record, and the checkpoints above never hear of it
                agent.invoke(APPROVE, config)
    return threads


def freeze_store(skills):
    store = InMemoryStore()
    source = StoreSource(store, ("tenants", "ann@example.com"))
    source.put(skills / "ledger")
    source.put(Skill("logo.v2", "Holds our logo.", "Use it on white.", resources={"logo.png": b"\x89PNG"}))
    StoreSource(store).put(skills / "review")
    return [[item.namespace, item.key, item.value] for item in store.search((), limit=100)]


def main(target):
    with tempfile.TemporaryDirectory() as folder:
        skills, root = write_skills(Path(folder, "skills")), Path(folder, "workspaces")
        toolkit = SkillToolkit(skills, approval=True, runner=SubprocessRunner(), workspace_root=root)
        (target / "threads.json").write_text(json.dumps(freeze_threads(toolkit)))
        (target / "store.json").write_text(json.dumps(freeze_store(skills), indent=1))
        shutil.make_archive(str(target / "workspaces"), "zip", root)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
