"""Finding and removing the links that lead out of a folder.

The application would otherwise read one of its own files in the belief that it is a run's output.
"""

import os
from collections.abc import Mapping

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.tree import Status, Tree

_MAX_HOPS = 40  # as many as Linux follows


def outward_links(tree: Tree, found: Mapping[str, Status]) -> list[str]:
    """Return the links in `found`, a scan of `tree`, that lead outside it, or through the outside, or nowhere."""
    targets = {name: status.target for name, status in found.items() if status.target}
    return sorted(name for name in targets if _steps_out(tree, name, targets) or _resolves_outside(tree, name))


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
