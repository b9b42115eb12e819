"""The explicit choice to run scripts with no sandbox."""

import os
import sys
import threading
from importlib.machinery import PathFinder

from langchain_agent_skills.runners.local import LocalRunner
from langchain_agent_skills.runners.pooled import refuse_hosts
from langchain_agent_skills.sandbox import Capabilities, Launch, Surroundings, under_supervisor
from langchain_agent_skills.skill import Emit, RunRequest, RunResult


class SubprocessRunner(LocalRunner):
    """Runs scripts with all the rights of the host's user. Use it only for skills and models that you trust.

    Args:
        timeout: Seconds after which a run and everything it started are ended.
        max_output: Characters shown of each stream: its head and its tail.
        max_concurrency: Runs at one time. The rest wait. By default twice the cores, from 8 to 32.

    Example:
        ```python
        toolkit = SkillToolkit("skills", runner=SubprocessRunner(timeout=30))
        ```
    """

    @property
    def capabilities(self) -> Capabilities:
        """What it can do."""
        return Capabilities(has_module=self.has_module)

    def has_module(self, name: str) -> bool:
        """Tell whether the host has installed that module, which an unconfined run then sees too."""
        folders = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
        return PathFinder.find_spec(name, folders) is not None

    def _backend_name(self) -> str:
        return "subprocess"

    def _run(self, request: RunRequest, emit: Emit, cancelled: threading.Event) -> RunResult:
        refuse_hosts(request, "SubprocessRunner")
        return super()._run(request, emit, cancelled)

    def _wrap(self, launch: Launch, request: RunRequest, surroundings: Surroundings) -> Launch:
        return under_supervisor(launch, surroundings.scratch)
