"""Disarms a project after a run, even if the worker is killed before it can."""

import os
import pickle
import subprocess
import sys
import tempfile

from langchain_agent_skills.sandbox.project import Project
from langchain_agent_skills.sandbox.standalone.tree import kill

# A shell waits, because it costs next to nothing. Its input ends when both the worker and the run are gone.
_WAIT_THEN_RUN = 'cat > /dev/null; exec "$@" <&1 > /dev/null'
_DISARM = "import pickle, sys; sys.path[:] = sys.argv[1:]; pickle.load(sys.stdin.buffer).disarm()"


class Aftermath:
    """A process that outlives the worker, and does what `finish` would have done.

    Attributes:
        lifeline: A descriptor that the run must inherit.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        argv = [sys.executable, "-I", "-c", _DISARM, *map(os.path.abspath, sys.path)]
        waits_on, self._lifeline = os.pipe()
        with open(waits_on, "rb") as pipe, tempfile.TemporaryFile() as before:  # it has no name that a run could find
            pickle.dump(project, before)
            before.seek(0)
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WAIT_THEN_RUN, "sh", *argv],
                stdin=pipe,
                stdout=before,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        self.lifeline = os.dup(self._lifeline)

    def finish(self) -> list[str]:
        """Disarm the project, end the process, and return the notes for the model."""
        try:
            return self._project.disarm()
        finally:
            kill(-self._process.pid)
            self._process.wait()
            os.close(self._lifeline)
