"""A sandboxed run of the unit converter, as a ratio to a bare `subprocess.run` of the same script.

Usage: python benchmarks/sandbox.py [rounds [image]]

With an image, a warm run in a container is measured too.
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from langchain_agent_skills.runners import ContainerRunner, SandboxRunner, SubprocessRunner
from langchain_agent_skills.sandbox import Landlock
from langchain_agent_skills.skill.request import RunRequest

SKILL = Path(__file__).resolve().parents[1] / "skills" / "unit-converter"
SCRIPT, ARGS = SKILL / "scripts" / "convert.py", ("--value", "26.2", "--factor", "1.60934")
TARGET_MS = 25
TARGET_FOR_A_CONTAINER = 1.5
WARM_UP = 3


async def bare(_: RunRequest) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, SCRIPT, *ARGS], capture_output=True, text=True, check=True)


async def measure(request: RunRequest, rounds: int) -> None:
    runners = {"bare": bare, "unconfined": SubprocessRunner()}
    for name in ("bubblewrap", "landlock", "traced", "seatbelt"):
        runner = SandboxRunner(backend="landlock" if name == "traced" else name)
        # Landlock traces a run only where it can make no namespaces, so here it is not let try.
        with patch.object(Landlock, "works", (lambda _: False) if name == "traced" else Landlock.works):
            report = runner.report()
        if report.backend:
            runners[name] = runner
        else:
            print(f"{name:<11} not measured: {report.passed_over}")
    local = next((name for name in runners if name not in ("bare", "unconfined")), None)
    if len(sys.argv) > 2:
        runners["container"] = ContainerRunner(sys.argv[2])
    times = {name: [] for name in runners}
    for _ in range(WARM_UP + rounds):
        for name in random.sample(list(runners), len(runners)):
            start = time.perf_counter()
            result = await runners[name](request)
            times[name].append(time.perf_counter() - start)
            assert "42.1647" in result.stdout, result
    medians = {name: statistics.median(samples[WARM_UP:]) for name, samples in times.items()}
    for name, median in medians.items():
        added = (median - medians["bare"]) * 1000
        verdict = f"  target {TARGET_MS} ms: {'met' if added <= TARGET_MS else 'MISSED'}"
        if name in ("bare", "unconfined"):
            verdict = ""
        if name == "container" and local:
            relative = median / medians[local]
            verdict = f"  {relative:.2f}x {local}: {'met' if relative <= TARGET_FOR_A_CONTAINER else 'MISSED'}"
        ratio = median / medians["bare"]
        print(f"{name:<11} {median * 1000:6.1f} ms  {ratio:.2f}x  adds {added:4.1f} ms{verdict}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as root:  # where workspaces are by default
        (workspace := Path(root, "workspace")).mkdir()
        request = RunRequest(workspace=workspace, script=SCRIPT, args=ARGS, skill_dir=SKILL, max_disk_bytes=2**30)
        asyncio.run(measure(request, int(sys.argv[1]) if len(sys.argv) > 1 else 200))
