"""What a call costs in a large workspace, as a ratio to a bare agent whose tool does the bare thing.

Usage: python benchmarks/workspace.py [files ...]
"""

import gc
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.tools import tool

from langchain_agent_skills import SkillToolkit, SubprocessRunner
from langchain_agent_skills.testing import ScriptedModel, tool_call

ROUNDS = 7
FILES_IN_A_FOLDER = 100
CALLS = {
    "read": ("read_workspace_file", {"path": "a"}),
    "write": ("write_workspace_file", {"path": "b", "content": "B"}),
    "command": ("run_workspace_command", {"command": "true"}),
}


def turn(call: str, thread: str, **agent_options: object) -> Callable[[], None]:
    """Return a turn in which the model makes one call, and then answers."""
    name, args = CALLS[call]
    model = ScriptedModel(lambda sent: "Done." if sent[-1].type == "tool" else tool_call(name, **args))
    agent = create_agent(model, **agent_options)

    def play() -> None:
        result = agent.invoke({"messages": ["Go."]}, {"configurable": {"thread_id": thread}})["messages"][-2]
        assert result.status == "success", result

    return play


def bare_tools(folder: Path) -> list[object]:
    @tool
    def read_workspace_file(path: str) -> str:
        """Read a file."""
        return (folder / path).read_text()

    @tool
    def write_workspace_file(path: str, content: str) -> int:
        """Write a file."""
        return (folder / path).write_text(content)

    @tool
    def run_workspace_command(command: str) -> str:
        """Run a command."""
        return subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, text=True, check=True).stdout

    return [read_workspace_file, write_workspace_file, run_workspace_command]


def cpu_seconds(works: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Return the median CPU time of this process for each work. They take turns, after one round of warming up."""
    times = {name: [] for name in works}
    for _ in range(1 + ROUNDS):
        for name in random.sample(list(works), len(works)):
            start = time.process_time()
            works[name]()
            times[name].append(time.process_time() - start)
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def measure_calls(root: Path, count: int) -> None:
    folder = root / "bare"
    for number in range(count):
        file = folder / str(number // FILES_IN_A_FOLDER) / str(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(number % 1000))
    (folder / "a").write_text("A")
    toolkit = SkillToolkit(workspace_root=root / "ours", workspace_tools=True, runner=SubprocessRunner())
    toolkit.workspace("large").add(folder, ".")

    def walk() -> object:
        return [os.lstat(f"{where}/{name}") for where, _, names in os.walk(folder) for name in names]

    ours = {"middleware": [toolkit.middleware()]}
    commands = {"walk": walk, "empty": turn("command", "empty", **ours), "command": turn("command", "large", **ours)}
    works = {}
    for call in ("read", "write"):
        works[call] = turn(call, "large", **ours)
        works[f"bare {call}"] = turn(call, "large", tools=bare_tools(folder))
    files, private = cpu_seconds(works), cpu_seconds(commands)
    assert toolkit.workspace("large").path.is_dir()  # from now on, the application may edit the folder
    shared = cpu_seconds(commands)

    print(f"Among {count:,} files")
    for call in ("read", "write"):
        print(f"  {call:<26}{files[call] * 1000:7.1f} ms  {files[call] / files[f'bare {call}']:.1f}x a bare agent")
    for label, cost in (("command", private), ("command, after `.path`", shared)):
        walks = (cost["command"] - cost["empty"]) / cost["walk"]
        print(f"  {label:<26}{cost['command'] * 1000:7.1f} ms  {walks:.1f} bare walks more than in an empty workspace")


def measure_appends(root: Path) -> None:
    workspace = SkillToolkit(workspace_root=root).workspace("t")
    content = random.Random(0).randbytes(20_000_000)
    for rows in range(11):
        workspace.write("data", content + b"row\n" * rows)
    used = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
    print(f"Ten appends to 20 MB: the disk holds {used / len(content):.1f}x the file, with the working copy")


def measure_memory(root: Path, count: int = 1000) -> None:
    (root / "files").mkdir()
    for number in range(count):
        (root / f"files/file-{number}.txt").write_text(str(number))
    workspace = SkillToolkit(workspace_root=root / "ours").workspace("t")
    workspace.write("a", "A")
    gc.collect()
    tracemalloc.start()
    workspace.add(root / "files")
    gc.collect()
    print(f"Memory for a workspace that is kept: {tracemalloc.get_traced_memory()[0] / count:,.0f} bytes a file")
    tracemalloc.stop()


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (5000, 50_000)):
        with tempfile.TemporaryDirectory() as temporary:
            measure_calls(Path(temporary), size)
    for measure in (measure_appends, measure_memory):
        with tempfile.TemporaryDirectory() as temporary:
            measure(Path(temporary))
