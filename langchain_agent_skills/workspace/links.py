"""Finding and removing the links that lead out of a folder.

The application would otherwise read one of its own files in the belief that it is a run's output.
"""

import os
import re
import sys
from collections.abc import Mapping

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.tree import Status, Tree

_MAX_HOPS = 40  # as many as Linux follows
_PYTHON = re.compile(r"python[\d.]*")


def outward_links(tree: Tree, found: Mapping[str, Status]) -> list[str]:
    """Return the links in `found`, a scan of `tree`, that lead outside it, or through the outside, or nowhere."""
    targets = {name: status.target for name, status in found.items() if status.target}
    others = [name for name in targets if not _is_a_venvs_python(name, targets)]
    return sorted(name for name in others if _steps_out(tree, name, targets) or _resolves_outside(tree, name))


def _is_a_venvs_python(name: str, targets: Mapping[str, str]) -> bool:
    """Tell whether `name` is a `bin/python` that leads to this machine's Python, which every run can read anyway."""
    folder, _, leaf = name.rpartition("/")
    if os.path.basename(folder) != "bin":
        return False
    for _ in range(_MAX_HOPS):
        if not _PYTHON.fullmatch(leaf) or f"{folder}/{leaf}" not in targets:
            return False
        elsewhere, leaf = os.path.split(targets[f"{folder}/{leaf}"])
        if elsewhere:
            programs = ("/usr/bin", "/usr/local/bin", os.path.dirname(os.path.realpath(sys.executable)))
            return elsewhere in programs and _PYTHON.fullmatch(leaf) is not None
    return False


def _steps_out(tree: Tree, name: str, targets: Mapping[str, str]) -> bool:
    """Follow a link by the scan alone, which also knows the folders that are too deep for a path."""
    *here, leaf = name.split("/")
    ahead, hops = [leaf], 0
    while ahead:
        step = ahead.pop()
        target = targets.get("/".join([*here, step]))
        if target is not None:
            hops += 1
            if os.path.isabs(target):
                if not f"{target}/".startswith(f"{tree.root}/"):
                    return True
                here, target = [], target.removeprefix(str(tree.root))
            ahead += reversed(target.split("/"))
        elif step == "..":
            if not here:
                return True
            here.pop()
        elif step not in ("", "."):
            here.append(step)
        if hops > _MAX_HOPS:
            return True
    return False


def _resolves_outside(tree: Tree, name: str) -> bool:
    """Ask the file system too, since it may match names in another letter case."""
    try:
        tree.resolve(name)
    except SkillError:
        return True
    return False
