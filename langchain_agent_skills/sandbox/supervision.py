"""Starting a run under the supervisor, and hearing from it afterwards."""

import marshal
import os
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills.sandbox.process import Launch, supervised

LEFT_RUNNING_NOTE = (
    "A background process was still running when this run finished, and was ended. "
    "Start a server and use it within one command."
)


def under_supervisor(launch: Launch, scratch: Path | str, **settings: object) -> Launch:
    """Return `launch` under the supervisor, with `settings` as `standalone.supervisor` reads them."""
    file = Path(scratch, ".supervisor")
    file.write_bytes(marshal.dumps({**settings, "left_running": left_running_marker(scratch)}))
    return replace(launch, argv=supervised(launch.argv, str(file)), finish=lambda: left_running_notes(scratch))


def left_running_marker(scratch: Path | str) -> str:
    """Return the path that is made when processes that outlived the run's program had to be ended."""
    return os.path.join(scratch, ".left-running")


def left_running_notes(scratch: Path | str) -> list[str]:
    """Return what to tell the model about background processes, once the run has ended."""
    return [LEFT_RUNNING_NOTE] if os.path.lexists(left_running_marker(scratch)) else []
