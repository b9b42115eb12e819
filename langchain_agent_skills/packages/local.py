"""The installer for runs on this machine."""

import json
import os
import shlex
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from langchain_agent_skills.packages import stand_in
from langchain_agent_skills.packages.browser import playwright_browsers, system_browser
from langchain_agent_skills.packages.cache import Install, InstallError
from langchain_agent_skills.packages.installer import Installed, Wanted
from langchain_agent_skills.packages.node import RESOLVER, node_folder
from langchain_agent_skills.packages.python import python_folder
from langchain_agent_skills.skill import Emit, RunRequest


class LocalInstaller:
    """Installs on the host, into cached folders that runs can only read, and stands in for `pip` and `npm`."""

    def install(self, request: RunRequest, wanted: Wanted, emit: Emit, cancelled: threading.Event) -> Installed:
        """Install what is not yet in the cache, and say how the run finds it. This blocks.

        Raises:
            InstallError: If a package cannot be installed.
        """
        helpers = Install("helpers", emit, cancelled)
        python_folders, node_folders, browsers = [], [], None
        with suppress(InstallError):  # a run can do without them when the cache is read-only
            python_folders.append(helpers.folder(_stand_in_files(), _write_stand_ins))
        if wanted.python:
            python_folders.append(python_folder(wanted.python, emit, cancelled))
        if wanted.npm:
            node_folders.append(node_folder(wanted.npm, emit, cancelled))
        with suppress(InstallError):
            browsers = playwright_browsers([*python_folders, *node_folders], helpers)

        present = [line.partition(" --hash")[0] for line in wanted.python]
        variables = {stand_in.PRESENT: json.dumps({"python": present, "npm": wanted.npm})}
        if browsers:
            variables["PLAYWRIGHT_BROWSERS_PATH"] = str(browsers)
        if wanted.npm and (browser := system_browser()):
            variables["PUPPETEER_EXECUTABLE_PATH"] = browser
        programs = [folder / "bin" for folder in python_folders]
        programs += [folder / "node_modules/.bin" for folder in node_folders]
        resolvers = [json.dumps(str(folder / RESOLVER), ensure_ascii=False) for folder in node_folders]
        return Installed(
            bin=tuple(map(str, programs)),
            python_path=tuple(map(str, python_folders)),
            node_path=tuple(str(folder / "node_modules") for folder in node_folders),
            node_options=tuple(f"--require={resolver}" for resolver in resolvers),
            variables=variables,
            readable=tuple(filter(None, (*python_folders, *node_folders, browsers))),
        )


@cache
def _stand_in_files() -> dict[str, str]:
    files = {"pip/__init__.py": "", "pip/__main__.py": Path(stand_in.__file__).read_text("utf-8")}
    # The `pip` command of a virtual environment imports this.
    files["pip/_internal/cli/main.py"] = "import runpy\ndef main(): runpy.run_module('pip', run_name='__main__')\n"
    python = shlex.quote(Path(os.path.abspath(sys.executable)).as_posix())
    for name in (*stand_in.PROGRAMS, f"pip3.{sys.version_info.minor}"):
        files[f"bin/{name}"] = f'#!/bin/sh\nexec {python} -P "${{0%/*}}/../pip/__main__.py" --as={name} "$@"\n'
    return files


def _write_stand_ins(target: Path) -> None:
    for name, text in _stand_in_files().items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(text.encode(errors="surrogateescape"))
        (target / name).chmod(0o755)
