"""Loaded by every Python of the conversation's environment, for imports that reading the code could not foresee.

A well-known module that the run's own code lacks is installed on the spot, if the gateway serves it. Any other is noted
in the file that `SKILL_MISSING` names.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import FrameType, TracebackType

_LIBRARIES = (sys.prefix, sys.base_prefix, *filter(None, os.environ.get("SKILL_PACKAGE_PATH", "").split(os.pathsep)))
_tried: set[str] = set()
_show_exception = sys.excepthook


class LastResort:
    """The last finder in `sys.meta_path`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Install the package for a module that no other finder has."""
        if name in _tried or name.startswith("_") or name.partition(".")[0] in sys.stdlib_module_names:
            return None
        if not _is_own_code(sys._getframe(1)):  # libraries try many modules that they can do without
            return None
        _tried.add(name)
        import importlib.util

        for later in sys.meta_path[sys.meta_path.index(LastResort) + 1 :]:
            if hasattr(later, "find_spec") and later.find_spec(name, path):  # type: ignore[arg-type]
                return None
        if _install(name):
            importlib.invalidate_caches()
            return importlib.util.find_spec(name)
        if path is None:
            _note("tried", name)
        return None


def _is_own_code(frame: FrameType | None) -> bool:
    while frame and _package_of(frame) in ("importlib", "_frozen_importlib", "runpy"):
        frame = frame.f_back
    if frame is None:  # python -m
        return True
    return _package_of(frame) not in sys.stdlib_module_names and not frame.f_code.co_filename.startswith(_LIBRARIES)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _install(module: str) -> bool:
    import json
    import subprocess

    with open(os.path.join(os.path.dirname(__file__), "modules.json"), encoding="utf-8") as file:
        requirement = json.load(file).get(module)
    if requirement is None:
        return False
    pip = [sys.executable, "-I", "-m", "pip", "install", requirement]
    return subprocess.run(pip, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0


def _note(how: str, module: str) -> None:
    try:
        with open(os.environ["SKILL_MISSING"], "a", encoding="utf-8") as file:
            file.write(f"{how} python {module}\n")
    except (OSError, KeyError, UnicodeError):
        pass


def _is_from_a_start(traceback: TracebackType | None) -> bool:
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    return traceback is not None and _package_of(traceback.tb_frame) == "subprocess"


def _note_and_show(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    for each in (error, error.__cause__, error.__context__):  # libraries raise an error of their own instead
        if isinstance(each, ModuleNotFoundError) and each.name:
            _note("lacked", each.name)
    if isinstance(error, FileNotFoundError) and "/" not in str(error.filename) and _is_from_a_start(traceback):
        _note("started", str(error.filename))
    _show_exception(kind, error, traceback)


if __name__ == "_skill_imports" and "PIP_BUILD_TRACKER" not in os.environ:  # a build gets only what it declares
    sys.meta_path.append(LastResort)
    sys.excepthook = _note_and_show
