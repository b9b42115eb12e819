"""An application that runs inside the image, with no setting. It prints what the model was told, as JSON."""

import json
import sys
import tempfile
from pathlib import Path

from langchain.agents import create_agent

from langchain_agent_skills import SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call

# The image does not have tabulate.
TABLE = """
from pathlib import Path
from tabulate import tabulate
Path("table.txt").write_text(tabulate([["total", 6 * 7]], tablefmt="plain"))
print("written")
"""

WORKERS = """
import multiprocessing

def hold(barrier):
    held = b"x" * 70_000_000
    barrier.wait()

if __name__ == "__main__":
    barrier = multiprocessing.Barrier(8)
    workers = [multiprocessing.Process(target=hold, args=[barrier]) for _ in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print("all", "joined")
"""

skill = Path(tempfile.mkdtemp()) / "report"
(skill / "scripts").mkdir(parents=True)
(skill / "SKILL.md").write_text("---\nname: report\ndescription: Writes a report.\n---\nRun the scripts.\n")
for name, text in {"table.py": TABLE, "workers.py": WORKERS, "small.py": "print(6 * 7)"}.items():
    (skill / "scripts" / name).write_text(text)

toolkit = SkillToolkit(skill.parent)
runs = [tool_call("run_skill_script", skill_name="report", script_name=f"scripts/{name}") for name in sys.argv[1:]]
model = ScriptedModel([tool_call("load_skill", skill_name="report"), *runs, "Done."])
agent = create_agent(model, middleware=[toolkit.middleware()])
messages = agent.invoke({"messages": ["Go."]}, {"configurable": {"thread_id": "1"}})["messages"]

table = toolkit.workspace("1").path / "table.txt"
results = [message.text for message in messages if message.type == "tool"][1:]
print(json.dumps({"results": results, "table": table.read_text() if table.exists() else None}))
