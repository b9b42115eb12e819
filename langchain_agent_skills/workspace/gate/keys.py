"""Keeping a run's keys out of the files that it leaves, so that no later read or command can come upon one.

A text file goes on with its keys masked, and its original is held. Any other file would be damaged by that, so it is
only held.
"""

import contextlib
import os
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

from langchain_agent_skills._util import sniff
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox import Masker, masked
from langchain_agent_skills.workspace.gate import databases
from langchain_agent_skills.workspace.gate.passage import Held, Reason, put
from langchain_agent_skills.workspace.gate.private_copy import FileChange, PrivateCopy
from langchain_agent_skills.workspace.tree import Status, Tree, pieces_of

_SNIFFED_BYTES = 2**16


def mask_names(tree: Tree, changes: Sequence[FileChange], keys: Sequence[str]) -> None:
    """Rename what a run made under a name that holds a key. Links follow."""
    taken = {change.name for change in changes}
    for change in changes:
        name, status = change.name, change.after
        if status is None:
            continue
        if (target := _masked_name(status.target, keys)) != status.target:
            tree.link(name, target)
            status = status._replace(target=target)
        new_name = _masked_name(name, keys)
        if change.before or new_name == name:  # the model knows the names that were there
            continue
        if new_name in taken:
            new_name += f".{uuid.uuid4().hex[:6]}"
        taken.add(new_name)
        put(tree, name, status, tree, new_name)
        tree.remove(name, with_emptied_folders=True)


def unknown_keys(copy: PrivateCopy, keys: Sequence[str]) -> Sequence[str]:
    """Leave out the values that stood in the files that a run was given.

    The model can read those anyway, and masking them would damage the user's data in each file that the run rewrote.
    """
    unknown = list(keys)
    for name in copy.given:
        with contextlib.suppress(OSError, SkillError):
            if _holds(copy.origin, name, Masker(unknown)):
                unknown = [key for key in unknown if not _holds(copy.origin, name, Masker([key], whole_only=True))]
    return unknown


def mask_contents(
    tree: Tree,
    changes: Iterable[FileChange],
    keys: Sequence[str],
    keep: Callable[[Held], object],
    narrowed_keys: Callable[[], Sequence[str]] | None = None,
) -> dict[str, Reason]:
    """Mask the text files that hold a key. Return the reason for each file. Only one that is `MASKED` may go on.

    Args:
        tree: Where the run left its changes.
        changes: Those changes.
        keys: What the run held.
        keep: Keeps a file's original, before it is masked.
        narrowed_keys: Returns those of `keys` that matter. It is slow, so it is asked only once one is found.
    """
    reasons = {}
    for change in changes:
        name, status = change.name, change.after
        if status is None or not stat.S_ISREG(status.mode):
            continue
        try:
            if not _holds(tree, name, Masker(keys)):
                continue
            if narrowed_keys:
                keys, narrowed_keys = narrowed_keys(), None
                if not _holds(tree, name, Masker(keys)):
                    continue
            reasons[name] = Reason.HOLDS_KEY
            if _is_text(tree, name, status):
                keep(Held(change, Reason.MASKED))
                with tree.open(name) as file:
                    tree.write(name, _masked_pieces(file, Masker(keys)), status.mode, status.modified_ns)
                reasons[name] = Reason.MASKED
        except (OSError, SkillError):  # what could not be looked at does not go on
            reasons[name] = Reason.FAILED
    return reasons


def _masked_name(name: str, keys: Sequence[str]) -> str:
    return os.fsdecode(masked(os.fsencode(name), keys)) if name else name


def _holds(tree: Tree, name: str, masker: Masker) -> bool:
    status = tree.status(name)
    if status is None or not stat.S_ISREG(status.mode):
        return False
    with contextlib.ExitStack() as stack:
        if databases.is_database(tree, name, status):  # its latest rows may be in a log beside it
            snapshot, _ = stack.enter_context(databases.snapshot(tree, name))
            file: BinaryIO = stack.enter_context(snapshot.open("rb"))
        else:
            file = stack.enter_context(tree.open(name))
        return any(masker.has_masked for _ in _masked_pieces(file, masker))


def _is_text(tree: Tree, name: str, status: Status) -> bool:
    if databases.is_database(tree, name, status):
        return False
    with tree.open(name) as file:
        start = file.read(_SNIFFED_BYTES)
    # A PDF may be all text, but it counts its own bytes.
    return sniff(start)[0] is not None and not start.startswith(b"%PDF")


def _masked_pieces(file: BinaryIO, masker: Masker) -> Iterator[bytes]:
    yield from map(masker.feed, pieces_of(file))
    yield masker.feed(b"", final=True)
