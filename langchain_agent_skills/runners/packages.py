"""What a run on this machine has for its packages: the shared sets, a venv over them, and a gateway to the index."""

import asyncio
import json
import re
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills import prompts
from langchain_agent_skills._util import is_noexec
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import (
    RESOLVER,
    Gateway,
    Installed,
    Registry,
    Sets,
    as_wanted,
    fetch_failures,
    granted_packages,
    installer_variables,
    shared_sets,
)
from langchain_agent_skills.runners.translation import command_of
from langchain_agent_skills.runners.venv import PATH_VARIABLE, make_venv
from langchain_agent_skills.sandbox import Backend, Command, Machine, Policy, Result, scratch_folder
from langchain_agent_skills.skill import Emit, RunRequest, RunResult
from langchain_agent_skills.workspace import ENVIRONMENT

_MISSING_FILE = ".missing"
"""The file in the scratch folder where Python and Node note each module or program that they did not find."""
_MOST_MISSING = 20
_CANNOT_EXECUTE = 126


class RunPackages:
    """The packages of one run. Close it when the run has ended."""

    def __init__(self, request: RunRequest, backend: Backend, emit: Emit, cancelled: threading.Event) -> None:
        self._request, self._backend, self._emit, self._cancelled = request, backend, emit, cancelled
        self._granted = granted_packages(request.grant)
        self._in_use = ExitStack()
        self._noexec_packages = self._noexec_tools = False
        self._gateway = Gateway(
            self._allows, projects=list(filter(None, (request.workspace, request.skill_dir, request.tmp, request.home)))
        )

    async def provide(self, machine: Machine, policy: Policy) -> tuple[Command, Policy]:
        """Install the grant's packages, and return a command and a policy that have them."""
        wanted, pins = as_wanted(self._granted), self._request.pins
        sets = await shared_sets(self._backend, machine, wanted, self._emit, self._cancelled, self._in_use, pins)
        return await asyncio.to_thread(self._with, sets, machine, policy)

    def add_facts(self, told: RunResult, result: Result) -> RunResult:
        """Return `told` with the packages that were refused, and the modules and programs that were missing."""
        missing: dict[str, list[str]] = {"tried": [], "lacked": [], "started": []}
        for line in result.collected.get(_MISSING_FILE, "").splitlines():
            how, _, module = line.partition(" ")
            missing.get(how, []).append(module.replace(" ", ":", 1))
        # A script that did without a module is no news.
        modules = missing["lacked"] or (missing["tried"] if result.exit_code else [])
        started = [name.partition(":")[2] for name in missing["started"][-1:]]
        programs = [*told.missing_programs, *(name for name in started if re.fullmatch(r"[\w.+-]{1,100}", name))]
        record = self._gateway.record
        refused = tuple(f"{registry}:{name}" for registry, name in record.refused)
        notes = [*told.notes, *fetch_failures(record.failed)]
        if (result.exit_code and self._noexec_packages) or (result.exit_code == _CANNOT_EXECUTE and self._noexec_tools):
            notes.append(prompts.hints.noexec_cache())
        return replace(
            told,
            notes=tuple(notes),
            refused_packages=refused,
            missing_programs=tuple(programs),
            missing_modules=tuple(dict.fromkeys(modules))[-_MOST_MISSING:],
        )

    async def close(self) -> None:
        """Let go of the sets."""
        await asyncio.to_thread(self._in_use.close)

    async def _allows(self, registry: Registry, name: str) -> bool:
        if self._request.is_locked_script:
            return False
        key = f"{registry}:{name}"
        if any(package.key == key for package in self._granted):
            return True
        return self._request.allows_package is not None and await self._request.allows_package(key)

    def _with(self, sets: Sets, machine: Machine, policy: Policy) -> tuple[Command, Policy]:
        policy = replace(policy, read=(*policy.read, *sets.readable), services=(self._gateway,))
        self._noexec_packages = any(map(is_noexec, filter(None, (sets.python, sets.node))))
        self._noexec_tools = sets.tools is not None and is_noexec(sets.tools)
        venv = None
        if sys.platform != "win32":
            venv = self._lasting_venv(machine)
            if venv is None:
                folder = self._in_use.enter_context(scratch_folder(machine.spare))
                venv = machine.translate(str(folder / ENVIRONMENT))
                make_venv(folder, venv, machine.image)
                policy = replace(policy, write=(*policy.write, folder))
        command = command_of(self._request, machine, _installed(sets, venv, machine))
        return replace(command, collect=(*command.collect, _MISSING_FILE)), policy

    def _lasting_venv(self, machine: Machine) -> str | None:
        """Return the venv in the run's HOME, or None if it gets one that ends with it."""
        home = self._request.home
        # A run with more rights has a HOME of its own, but the model may have had an earlier one write there.
        if home is None or self._request.grant.is_privileged:
            return None
        with suppress(OSError, SkillError):
            make_venv(home, f"{machine.home}/{ENVIRONMENT}", machine.image)
            return f"{machine.home}/{ENVIRONMENT}"
        return None


def _installed(sets: Sets, venv: str | None, machine: Machine) -> Installed:
    """Say how a run finds its packages. What it installed itself comes before what is shared."""

    def inside(folder: Path | str | None, name: str = "") -> list[str]:
        return [machine.translate(str(Path(folder, name)))] if folder else []

    python_folders = [*inside(sets.python), *inside(sets.tools)]
    node_folders = [*inside(venv, "lib/node_modules"), *inside(sets.node, "node_modules")]
    programs = [*inside(venv, "bin"), *inside(sets.python, "bin"), *inside(sets.node, "node_modules/.bin")]
    variables = {
        **installer_variables(machine.scratch),
        PATH_VARIABLE: machine.path_separator.join([*python_folders, *machine.site_packages]),
        "SKILL_NODE_PATH": machine.path_separator.join(node_folders),
        "SKILL_MISSING": f"{machine.scratch}/{_MISSING_FILE}",
        "npm_config_prefix": venv or "",
        "UV_TOOL_DIR": f"{venv}/uv-tools" if venv else "",
        "UV_TOOL_BIN_DIR": f"{venv}/bin" if venv else "",
        "PNPM_HOME": f"{machine.home}/.cache/pnpm",
        "pnpm_config_store_dir": f"{machine.home}/.cache/pnpm/store",  # it must stay in one place
        "pnpm_config_strict_dep_builds": "false",  # skipping an install script only warns, as skills expect
        "PLAYWRIGHT_BROWSERS_PATH": "".join(inside(sets.browsers)),
        "PUPPETEER_EXECUTABLE_PATH": sets.browser or "",
    }
    return Installed(
        bin=(*programs, *inside(sets.tools, "bin")),
        python=venv and f"{venv}/bin/python",
        python_path=() if venv else (*python_folders, *machine.site_packages),
        node_path=tuple(node_folders),
        node_options=tuple(
            f"--require={json.dumps(each, ensure_ascii=False)}" for each in inside(sets.tools, RESOLVER)
        ),
        variables=variables,
    )
