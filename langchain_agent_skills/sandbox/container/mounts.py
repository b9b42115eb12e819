"""What a container sees of the host, and under which names."""

import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath

from langchain_agent_skills.sandbox.events import SandboxError
from langchain_agent_skills.sandbox.linux import make_way, tops_in_tmp
from langchain_agent_skills.sandbox.policy import Rules
from langchain_agent_skills.sandbox.system import within

Plan = dict[str, tuple[str, str]]
"""For each path in the container, `read`, `write` or `hidden`, and the host's path."""
Bind = tuple[str, str, bool]
"""The host's path, the container's, and whether it can be written."""


def inside(path: PurePath | str) -> str:
    """Return the container's name for a path of the host. It is the same, but that a drive becomes a folder."""
    path = PurePath(path) if isinstance(path, str) else path
    if not path.drive:
        return path.as_posix()
    return "/".join(["", path.drive.strip("\\:").replace("\\", "/").lower(), *path.parts[1:]])


def translator(roots: Iterable[PurePath]) -> Callable[[str], str]:
    """Return what rewrites, in a text, the host's paths below `roots` as the container's."""
    moved = [root for root in roots if inside(root) != str(root)]
    if not moved:
        return str
    names = {str(root): inside(root) for root in moved} | {root.as_posix(): inside(root) for root in moved}
    names |= {name.replace("\\", "\\\\"): new for name, new in names.items()}  # as JSON and double quotes spell them
    starts = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    paths = re.compile(rf"(?<![\w./-])({starts})(?![\w.-])((?:[\\/]+[\w.@+-]+)*)")

    def translate(text: str) -> str:
        if paths.match(text) and os.path.lexists(text):  # then its spaces are part of it
            return inside(text)
        return paths.sub(lambda found: names[found[1]] + re.sub(r"\\+", "/", found[2]), text)

    return translate


def plan_for(rules: Rules) -> Plan:
    """Return what to mount, and make room in the run's /tmp for what the host keeps in its own."""
    for hidden in rules.paths("hidden"):
        if _has_another_name(hidden):
            raise SandboxError("cannot_hide", path=hidden)
    plan: Plan = {inside(path): (level, path) for path, level in rules.access.items()}
    linked: set[str] = set()
    for name, real in sorted(rules.links.items()):
        if rules.level(name) == "hidden" and not within(name, linked):
            linked.add(name)
            below = {path: level for path, level in rules.access.items() if within(path, [real])}
            for path, level in {real: rules.level(real), **below}.items():
                plan[inside(name + path.removeprefix(real))] = (level, path)
    if "/tmp" not in plan:
        for top in tops_in_tmp(plan):
            _, source = plan.setdefault(top, ("hidden", top))
            place, is_file = rules.tmp + top.removeprefix("/tmp"), os.path.isfile(source)
            make_way(place, "read", is_file=is_file)
            _make_point(Path(place), is_file)
        plan["/tmp"] = ("write", rules.tmp)
    return dict(sorted(plan.items()))


def identity_of(plan: Plan) -> object:
    """Return what must be the same for a container to serve again. A mount does not follow a replaced folder."""
    sources = [source for target, (level, source) in plan.items() if level != "hidden" or not _is_top(target)]
    points = [plan["/tmp"][1] + top.removeprefix("/tmp") for top in sorted(tops_in_tmp(plan))]
    return tuple(plan.items()), tuple(os.lstat(path)[stat.ST_INO : stat.ST_DEV + 1] for path in sources + points)


def binds_for(plan: Plan, folder: Path) -> list[Bind]:
    """Return the mounts. What is hidden is covered by a blank, which is made in `folder`.

    A tmpfs would not do, because podman fills one with a copy of what it covers.
    """
    blanks: dict[str, Path] = {}
    binds = []
    for target, (level, source) in sorted(plan.items()):
        is_file = os.path.exists(source) and not os.path.isdir(source)
        above = max((path for path in plan if path != target and within(target, [path])), key=len, default=None)
        if above in blanks:
            _make_point(blanks[above] / os.path.relpath(target, above), is_file)
        if level == "hidden":
            blanks[target] = Path(tempfile.mkdtemp(dir=folder), "blank")
            _make_point(blanks[target], is_file)
        binds.append((str(blanks.get(target, source)), target, level == "write"))
    return binds


def _has_another_name(path: str) -> bool:
    """A blank covers one name, but a Mac's disk also opens `.env` as `.ENV`, and Windows as `ENV~1` too."""
    if sys.platform == "win32":
        return True
    folder, name = os.path.split(path)
    other = os.path.join(folder, name.swapcase())
    return other != path and os.path.exists(other) and os.path.exists(path) and os.path.samefile(other, path)


def _is_top(target: str) -> bool:
    return os.path.dirname(target) == "/tmp"


def _make_point(place: Path, is_file: bool) -> None:
    """Make an empty folder, or a file that cannot be read. If the engine made it, it might belong to root."""
    place.parent.mkdir(parents=True, exist_ok=True)
    if not is_file:
        place.mkdir(exist_ok=True)
    elif not os.path.lexists(place):
        place.touch(mode=0, exist_ok=False)
