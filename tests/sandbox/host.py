"""A host application for tests that need another user or a host to kill: one request in, one result out, by line."""

import asyncio
import ctypes
import dataclasses
import json
import signal
import struct
import sys
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runners import ContainerRunner, SandboxRunner, SubprocessRunner
from langchain_agent_skills.sandbox.linux import landlock, seccomp
from langchain_agent_skills.skill.grant import make_grant
from langchain_agent_skills.skill.request import RunRequest


def forbid_namespaces():
    """Refuse `unshare` to this process and all that it starts, as Docker's default seccomp profile does."""
    libc = ctypes.CDLL(None)
    code = ctypes.create_string_buffer(seccomp._assemble([("unshare", seccomp.DENY)]))
    assert libc.prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
    assert libc.prctl(22, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(code))) == 0  # PR_SET_SECCOMP


signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite started in the background ignores it
backend, _, older_abi = sys.argv[1].partition("-abi")
if older_abi:
    real_abi = landlock.kernel_abi
    landlock.kernel_abi = lambda: min(real_abi(), int(older_abi))
if backend == "traced":
    backend = "landlock"
    forbid_namespaces()
if backend == "container":
    runner = ContainerRunner("localhost/base", max_processes=20)
else:
    runner = SubprocessRunner() if backend == "subprocess" else SandboxRunner(backend=backend, max_processes=20)

for line in sys.stdin:
    fields = json.loads(line)
    fields |= {
        name: Path(fields[name]) for name in ("workspace", "home", "tmp", "script", "skill_dir") if name in fields
    }
    fields |= {name: tuple(map(Path, fields[name])) for name in ("hidden", "shared") if name in fields}
    grant = make_grant("demo", network=fields.pop("network", False))
    try:
        answer = dataclasses.asdict(asyncio.run(runner(RunRequest(**fields, grant=grant))))
    except SkillError as error:
        answer = {"refused": str(error)}
    print(json.dumps(answer), flush=True)
