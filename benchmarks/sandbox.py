"""A sandboxed run of the unit converter, as a ratio to a bare `subprocess.run` of the same script.

Usage: python benchmarks/sandbox.py [rounds]
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from langchain_agent_skills.execution.request import RunRequest
from langchain_agent_skills.execution.sandbox import SandboxRunner
from langchain_agent_skills.execution.unconfined import SubprocessRunner

SKILL = Path(__file__).resolve().parents[1] / "skills" / "unit-converter"
SCRIPT, ARGS = SKILL / "scripts" / "convert.py", ("--value", "26.2", "--factor", "1.60934")
TARGETS = {"bubblewrap": 1.4, "landlock": 1.7}
WARM_UP = 3


async def bare(_: RunRequest) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, SCRIPT, *ARGS], capture_output=True, text=True, check=True)


async def measure(request: RunRequest, rounds: int) -> None:
    runners = {"bare": bare, "unconfined": SubprocessRunner()}
    for backend in ("bubblewrap", "landlock", "seatbelt"):
        runner = SandboxRunner(backend=backend)
        if (report := runner.report()).backend:
            runners[backend] = runner
        else:
            print(f"{backend:<11} not measured: {report.passed_over[backend]}")
    times = {name: [] for name in runners}
    for _ in range(WARM_UP + rounds):
        for name in random.sample(list(runners), len(runners)):
            start = time.perf_counter()
            result = await runners[name](request)
            times[name].append(time.perf_counter() - start)
            assert "42.1647" in result.stdout, result
    medians = {name: statistics.median(samples[WARM_UP:]) for name, samples in times.items()}
    for name, median in medians.items():
        ratio, target = median / medians["bare"], TARGETS.get(name)
        verdict = f"  target {target}: {'met' if ratio <= target else 'MISSED'}" if target else ""
        print(f"{name:<11} {median * 1000:6.1f} ms  {ratio:.2f}x{verdict}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as root:  # where workspaces are by default
        (workspace := Path(root, "workspace")).mkdir()
        request = RunRequest(workspace=workspace, script=SCRIPT, args=ARGS, skill_dir=SKILL)
        asyncio.run(measure(request, int(sys.argv[1]) if len(sys.argv) > 1 else 200))
