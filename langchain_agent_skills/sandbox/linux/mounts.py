"""A policy as a list of mounts, for bubblewrap and for Landlock's own namespaces."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from langchain_agent_skills.sandbox.policy import Rules
from langchain_agent_skills.sandbox.system import within

Kind = Literal["read", "write", "empty", "link", "copy"]
Mount = tuple[Kind, str, str]
"""What to make, from which path of the host, and where. An empty folder is made read-only after the rest."""


def replacements(rules: Rules) -> dict[str, str]:
    """Make the files and folders that replace the host's, and return the real path for each name."""
    moved = {"/dev/shm": f"{rules.scratch}/.shm"}
    os.mkdir(moved["/dev/shm"])
    if "/tmp" not in rules.access:  # the application may have granted the real one
        moved["/tmp"] = rules.tmp
    for number, (name, text) in enumerate(rules.texts.items()):
        moved[name] = f"{rules.scratch}/.text{number}"
        Path(moved[name]).write_bytes(os.fsencode(text))
    return moved


def mounts_for(rules: Rules) -> list[Mount]:
    """Return the mounts, each folder before what it holds, and prepare the places that they need."""
    plan: dict[str, tuple[Kind, str]] = {}
    for path, level in rules.access.items():
        if level != "hidden":
            plan[path] = (level, path)
        elif os.path.isdir(path):
            plan[path] = ("empty", "")
        else:
            plan[path] = ("read", "/dev/null")  # a mount allows no devices, so opening it is denied
    visible = {path for path, (kind, _) in plan.items() if kind != "empty"}
    linked: set[str] = set()
    for name, real in sorted(rules.links.items()):
        if rules.level(name) == "hidden" and not within(name, linked):
            linked.add(name)
            plan[name] = ("link", real)
    for name, real in replacements(rules).items():
        plan[name] = ("read" if name in rules.texts else "write", real)
    for path, (kind, source) in plan.items():
        is_setting = path.startswith("/etc/") or path.endswith("/pyvenv.cfg")
        if kind == "read" and is_setting and _is_small_file(source) and not within(os.path.dirname(path), visible):
            plan[path] = ("copy", source)  # it takes less time than a mount
    if plan.get("/tmp") == ("write", rules.tmp):
        for top in tops_in_tmp(plan):
            _, source = plan.setdefault(top, ("empty", ""))
            make_way(rules.tmp + top.removeprefix("/tmp"), plan[top][0], is_file=os.path.isfile(source))
    return [(*plan[path], path) for path in sorted(plan)]


def remove_mount_points(rules: Rules) -> None:
    """Remove what the mounts left in the run's /tmp, except folders that a parallel run may have mounted on too."""
    for top in tops_in_tmp([*rules.access, *rules.links]):
        place = rules.tmp + top.removeprefix("/tmp")
        with suppress(OSError):
            if top.startswith("/tmp/skill-scratch-"):
                os.rmdir(place)
            elif top in rules.links or (os.path.isfile(top) and os.lstat(place).st_size == 0):
                os.unlink(place)


def tops_in_tmp(paths: Iterable[str]) -> set[str]:
    """Return the entries of the host's /tmp that are, or hold, one of `paths`."""
    return {"/".join(path.split("/")[:3]) for path in paths if path.startswith("/tmp/")}


def _is_small_file(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size < 2**20 and not status.st_mode & 0o111


def make_way(place: str, kind: Kind, *, is_file: bool) -> None:
    """Move aside what an earlier run left where a mount must go. A link there could lead the mount elsewhere."""
    with suppress(FileNotFoundError):
        mode = os.lstat(place).st_mode
        fits = stat.S_ISREG(mode) if is_file else stat.S_ISDIR(mode)
        if kind == "link" or not fits:
            os.rename(place, f"{place}.{os.urandom(4).hex()}")
