"""The installer of `RemoteRunner`, which leaves the work to the remote machine's own pip and npm."""

import threading

from langchain_agent_skills.packages import Installed, Wanted
from langchain_agent_skills.skill import Emit, RunRequest


class RemoteInstaller:
    """Collects the commands that a job runs, in its folder `root`, before it starts the script."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.commands: list[list[str]] = []
        self.files: dict[str, bytes] = {}

    def install(self, request: RunRequest, wanted: Wanted, emit: Emit, cancelled: threading.Event) -> Installed:
        """Add the commands for `wanted`. No package's install script runs, as on this machine."""
        if wanted.python:
            self.files["wanted.txt"] = "\n".join(wanted.python).encode()
            pip = ["python3", "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
            self.commands.append([*pip, "--target", "packages", "-r", "wanted.txt"])
        if wanted.npm:
            # The job's folder is above the skill and the workspace, so `import` finds these as `require` does.
            self.commands.append(["npm", "install", "--prefix", ".", "--ignore-scripts", "--", *wanted.npm])
        return Installed(
            bin=(f"{self._root}/packages/bin", f"{self._root}/node_modules/.bin"),
            python_path=(f"{self._root}/packages",),
        )
