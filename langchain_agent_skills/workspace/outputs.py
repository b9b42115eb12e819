"""Keeping the files that a call made as they were, whatever later calls do to them.

A workspace's versions do that already. A project has none, so its outputs are copied to this machine.
"""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Collection
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace import names
from langchain_agent_skills.workspace.events import KeptApart, NotSaved, OverLimit
from langchain_agent_skills.workspace.opened import OpenWorkspace
from langchain_agent_skills.workspace.paths import WORK, WorkspacePaths
from langchain_agent_skills.workspace.storage import make_private_folder

KeptOutput = list[int | str]
"""A file's size, then the number of the version that has it or the name of its copy. A list, as JSON gives it back."""
_MAX_COPIED_BYTES = 256 * 2**20
_FOLDER = "outputs"


def keep_outputs(opened: OpenWorkspace, written: Collection[str]) -> dict[str, KeptOutput]:
    """Return where each regular file among `written` can be read later as it is now. It blocks."""
    wanted = {*written, *(event.other_name for event in opened.events if isinstance(event, KeptApart))}
    in_project = {name for name in wanted if opened.project and names.split(opened.paths, None, name)[0] == WORK}
    # A version that lacks the call's changes would give a file's earlier content.
    is_saved = not any(isinstance(event, NotSaved | OverLimit) for event in opened.events)
    to_copy = in_project if is_saved else wanted
    return dict(sorted((_in_versions(opened, wanted - to_copy) | _copied(opened, to_copy)).items()))


def read_copy(paths: WorkspacePaths, copy: str) -> bytes:
    """Return the content of a copy, or raise `FileNotFoundError`."""
    if not copy.isalnum():  # it comes from a message, which a client may have written
        raise FileNotFoundError(copy)
    return (paths.machine / _FOLDER / copy).read_bytes()


def forget_copies(paths: WorkspacePaths) -> None:
    """Remove every copy."""
    shutil.rmtree(paths.machine / _FOLDER, ignore_errors=True)


def _in_versions(opened: OpenWorkspace, wanted: set[str]) -> dict[str, KeptOutput]:
    kept: dict[str, KeptOutput] = {}
    for number in range(opened.version, 0, -1):
        if not wanted:
            break
        for stored, entry in opened.history.versions[number - 1].changes.items():
            name = names.shown(stored)
            if name in wanted and entry and stat.S_ISREG(entry.mode):
                kept[name] = [entry.size, number]
            wanted.discard(name)
    return kept


def _copied(opened: OpenWorkspace, wanted: set[str]) -> dict[str, KeptOutput]:
    if not wanted:
        return {}
    folder = opened.paths.machine / _FOLDER
    room = min(_MAX_COPIED_BYTES, opened.max_bytes // 10)
    kept: dict[str, KeptOutput] = {}
    left = room
    for name in sorted(wanted):
        # A file that cannot be copied is still named, and a run's result must reach the model all the same.
        with contextlib.suppress(OSError, SkillError):
            location = names.locate(opened.paths, opened.project.folder if opened.project else None, name)
            status = location.tree.status(location.name)
            if status is None or not stat.S_ISREG(status.mode):
                continue
            kept[name] = [status.size, ""]
            if status.size > left:
                continue
            left -= status.size
            copy = uuid.uuid4().hex
            make_private_folder(folder)
            with location.tree.open(location.name) as source, open(folder / copy, "xb") as target:
                shutil.copyfileobj(source, target)
                kept[name] = [target.tell(), copy]
    with contextlib.suppress(OSError):
        _drop_oldest(folder, room)
    return kept


def _drop_oldest(folder: Path, room: int) -> None:
    with os.scandir(folder) as entries:
        newest_first = sorted(entries, key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
    for entry in newest_first:
        room -= entry.stat().st_size
        if room < 0:
            os.remove(entry)
