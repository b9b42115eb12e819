"""A host application for tests that need another user or a host to kill: one request in, one result out, by line."""

import asyncio
import dataclasses
import json
import signal
import sys
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.request import RunRequest
from langchain_agent_skills.execution.sandbox import SandboxRunner, landlock
from langchain_agent_skills.execution.unconfined import SubprocessRunner
from langchain_agent_skills.skill.grant import Grant

signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite started in the background ignores it
backend, _, older_abi = sys.argv[1].partition("-abi")
if older_abi:
    real_abi = landlock.kernel_abi
    landlock.kernel_abi = lambda: min(real_abi(), int(older_abi))
runner = SubprocessRunner() if backend == "subprocess" else SandboxRunner(backend=backend, max_processes=20)

for line in sys.stdin:
    fields = json.loads(line)
    fields |= {name: Path(fields[name]) for name in ("workspace", "script", "skill_dir") if name in fields}
    grant = Grant(network=fields.pop("network", False))
    try:
        answer = dataclasses.asdict(asyncio.run(runner(RunRequest(**fields, grant=grant))))
    except SkillError as error:
        answer = {"refused": str(error)}
    print(json.dumps(answer), flush=True)
