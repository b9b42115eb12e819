"""Gives a run that was granted tools the program `call-tool`, the module `skill_tools`, and the service behind them."""

from contextlib import ExitStack
from dataclasses import replace
from importlib.resources import files

from langchain_agent_skills.sandbox import Command, Machine, Policy, Service, scratch_folder

# Isolated, so that a skill's own `json.py` or `http.py` cannot break it.
_PROGRAM = b'#!/bin/sh\nexec python3 -I -S -X utf8 "${0%/*}/skill_tools.py" "$@"\n'


def with_tool_client(
    service: Service, command: Command, policy: Policy, machine: Machine, cleanup: ExitStack
) -> tuple[Command, Policy]:
    """Return a command and a policy that can call `service`, until `cleanup` is closed. It blocks."""
    folder = cleanup.enter_context(scratch_folder(machine.spare))
    client = files("langchain_agent_skills.sandbox.standalone") / "skill_tools.py"
    (folder / "skill_tools.py").write_bytes(client.read_bytes())
    (folder / "call-tool").write_bytes(_PROGRAM)
    (folder / "call-tool").chmod(0o755)
    env = dict(command.env)
    for name in ("PATH", "PYTHONPATH"):
        env[name] = machine.path_separator.join(filter(None, (machine.translate(str(folder)), env.get(name))))
    policy = replace(policy, read=(*policy.read, folder), services=(*policy.services, service))
    return replace(command, env=env), policy
