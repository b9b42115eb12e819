"""The set that every run has: pip and uv, and the hooks with which Python and Node find the other sets."""

import importlib.util
import json
import os
import py_compile
import shutil
import sys
from functools import cache
from pathlib import Path

from langchain_agent_skills.packages import known

INSIDE = Path(__file__).with_name("inside")
RESOLVER = "resolver.cjs"
PROGRAMS = ("pip", "pip3", "uv", "uvx")
# It serves whichever Python is first on PATH, even that of a venv which has no pip of its own.
_PIP = '#!/bin/sh\nexec python "${0%/*}/../pip" "$@"\n'
_UVX = '#!/bin/sh\nexec "${0%/*}/uv" tool run "$@"\n'


@cache
def uv_program() -> Path:
    """Return the uv that this package depends on."""
    import uv

    return Path(os.path.realpath(uv.find_uv_bin()))


@cache
def identity() -> object:
    """Return what tells this version of the set from others."""
    pip = _pip_folder()
    return _files(), str(uv_program()), pip and (pip / "__init__.py").read_bytes(), sys.version


def fill(target: Path) -> None:
    """Write the set. This blocks."""
    (target / "bin").mkdir()
    for name, text in _files().items():
        (target / name).write_bytes(text.encode())
        (target / name).chmod(0o755)
    py_compile.compile(str(target / "_skill_imports.py"))  # every Python loads it, and none can write here
    (target / "bin/uv").symlink_to(uv_program())
    if pip := _pip_folder():  # a copy, because runs cannot see the folder of the application's packages
        shutil.copytree(pip, target / "pip")


def _pip_folder() -> Path | None:
    spec = importlib.util.find_spec("pip")
    return Path(spec.origin).parent if spec and spec.origin else None


def _files() -> dict[str, str]:
    return {
        "_skill_imports.py": (INSIDE / "imports.py").read_text("utf-8"),
        "_skill_imports.pth": "import _skill_imports\n",
        "modules.json": json.dumps(known.python_modules()),
        RESOLVER: (INSIDE / RESOLVER).read_text("utf-8"),
        **dict.fromkeys(("bin/pip", "bin/pip3", f"bin/pip3.{sys.version_info.minor}"), _PIP),
        "bin/uvx": _UVX,
    }
