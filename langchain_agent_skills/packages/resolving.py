"""Finding the exact versions and hashes for a lock file. It is confined like an install, since it may build code."""

import asyncio
import json
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from langchain_agent_skills.packages import tools
from langchain_agent_skills.packages.cache import Install
from langchain_agent_skills.packages.sets import npm_manifest, run_installer
from langchain_agent_skills.sandbox import Backend, Machine

_OLDEST_PYTHON = "3.11"
"""A lock serves every Python that this package runs on, whichever one makes it."""


async def resolve_python(backend: Backend, requirements: Sequence[str]) -> dict[str, list[str]]:
    """Return the hashes of each `name==version` that `requirements` lead to, on any platform."""
    uv = await asyncio.to_thread(tools.uv_program)

    def recipe(machine: Machine, target: str) -> tuple[list[str], Mapping[str, bytes]]:
        argv = [machine.translate(str(uv)), "pip", "compile", "wanted.txt", "--quiet", "-o", f"{target}/pins.txt"]
        argv += ["--python", machine.interpreters["python"][0], "--python-version", _OLDEST_PYTHON, "--universal"]
        argv += ["--generate-hashes", "--no-header", "--no-annotate"]
        return argv, {"uv.toml": b"", "wanted.txt": "\n".join(requirements).encode()}

    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder).resolve()
        await run_installer(backend, _quiet(requirements), recipe, target, read=(uv,))
        text = await asyncio.to_thread((target / "pins.txt").read_text, "utf-8")
    pins = {}
    for line in text.replace("\\\n", "").splitlines():
        pin, *hashes = (part.strip() for part in line.split("--hash="))
        if pin and not pin.startswith("#"):
            pins[pin] = sorted(hashes)
    return pins


async def resolve_npm(backend: Backend, requirements: Sequence[str]) -> dict[str, Any]:
    """Return the `packages` of a `package-lock.json` for `requirements`, less the entry for the root."""

    def recipe(machine: Machine, target: str) -> tuple[list[str], Mapping[str, bytes]]:
        options = ["--package-lock-only", "--lockfile-version=3", "--ignore-scripts", "--loglevel=error"]
        return ["npm", "install", "--prefix", target, *options], {}

    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder).resolve()
        await asyncio.to_thread((target / "package.json").write_text, npm_manifest(requirements), "utf-8")
        await run_installer(backend, _quiet(requirements), recipe, target)
        lock = json.loads(await asyncio.to_thread((target / "package-lock.json").read_bytes))
    return {name: entry for name, entry in lock["packages"].items() if name}


def _quiet(requirements: Sequence[str]) -> Install:
    names = ", ".join(line.split()[0] for line in requirements)
    return Install(names, lambda stream, text: None, threading.Event(), ExitStack())
