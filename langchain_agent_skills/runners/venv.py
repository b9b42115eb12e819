"""The environment that `pip install` and `npm install -g` write to: a venv, which is npm's prefix too.

Its few own files name this machine's paths. So they are never stored, and are written again wherever they are wrong.
Runs can change the folder, so no link in it is followed.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox import Image
from langchain_agent_skills.workspace import ENVIRONMENT, Tree

PATH_VARIABLE = "SKILL_PACKAGE_PATH"
"""Lists the folders that come after the venv's own packages. They differ from run to run."""
_PTH = (
    "import os, site; "
    f"list(map(site.addsitedir, filter(None, os.environ.get('{PATH_VARIABLE}', '').split(os.pathsep))))\n"
)
_PYTHON_IN_A_SHEBANG = re.compile(
    rb"""\A(#!(?:/bin/sh\n'''exec' ["']?)?)/[^\n]*?/""" + re.escape(ENVIRONMENT.encode()) + rb"(?=/bin/python)"
)
_LARGEST_SCRIPT = 100_000


def make_venv(parent: Path, known_as: str, image: Image | None = None) -> None:
    """Make sure that `parent` holds the venv, which runs know by the path `known_as`. This blocks.

    Raises:
        OSError: If a run has put something else in its place.
    """
    tree = Tree(parent)
    python = image.python if image else os.path.realpath(sys.executable)
    version = image.python_version if image else sys.version.split()[0]
    versioned = f"python3.{version.split('.')[1]}"
    settings = f"home = {os.path.dirname(python)}\ninclude-system-site-packages = false\n"
    settings += f"version = {version}\nmade-for = {known_as}\n"
    for name in ("python", "python3", versioned):
        status = tree.status(f"{ENVIRONMENT}/bin/{name}")
        if status is None or status.target != python:
            tree.link(f"{ENVIRONMENT}/bin/{name}", python)
    _write(tree, f"lib/{versioned}/site-packages/_skill_sets.pth", _PTH.encode())
    if _write(tree, "pyvenv.cfg", os.fsencode(settings)):
        _mend_commands(tree, known_as)


def _write(tree: Tree, name: str, content: bytes) -> bool:
    """Write a file unless it is right already. Return whether it was written."""
    with suppress(OSError, SkillError), tree.open(f"{ENVIRONMENT}/{name}") as file:
        if file.read(len(content) + 1) == content:
            return False
    tree.write(f"{ENVIRONMENT}/{name}", [content])
    return True


def _mend_commands(tree: Tree, known_as: str) -> None:
    """Point the commands that were installed on another worker, at another path, to this venv."""
    for name in os.listdir(tree.root / ENVIRONMENT / "bin"):
        with suppress(OSError, SkillError):
            with tree.open(f"{ENVIRONMENT}/bin/{name}") as file:
                text = file.read(_LARGEST_SCRIPT)
            if len(text) < _LARGEST_SCRIPT:
                _write(tree, f"bin/{name}", _PYTHON_IN_A_SHEBANG.sub(lambda m: m[1] + os.fsencode(known_as), text))
