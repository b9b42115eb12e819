"""The gate: the one way by which the changes in a private copy reach the real files."""

import contextlib
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.gate import databases
from langchain_agent_skills.workspace.gate.private_copy import (
    FileChange,
    PrivateCopy,
    fingerprint,
    parents_of,
    transfer,
)
from langchain_agent_skills.workspace.links import outward_links
from langchain_agent_skills.workspace.tree import EMPTY_FOLDER, Status, Tree

Rule = Callable[[FileChange], str | None]
"""Returns the reason to hold a change back, which is a `Reason`, or None to let it pass."""
BeforeChange = Callable[[str, Callable[[], str | None]], None]
"""Is given a name that is about to change, and a function that returns the fingerprint that it will have."""


class Reason(StrEnum):
    """Why a change is held back. `prompts.held` has words for each."""

    CHANGED_MEANWHILE = "changed_meanwhile"
    NOT_GIVEN = "not_given"
    """The origin has something under that name, or in its way, which the copy never saw."""
    LINK_OUT = "link_out"
    DATABASE_IN_USE = "database_in_use"
    FAILED = "failed"
    HOLDS_KEY = "holds_key"
    MASKED = "masked"
    """It holds a key, and a copy with the key masked went in its place."""
    # The gate gives those above whatever the rule says. The rest are a project's.
    RUNS_UNASKED = "runs_unasked"
    IMPORTED = "imported"
    SKILL = "skill"
    SECRET = "secret"
    IGNORED = "ignored"
    UNCOVERS = "uncovers"
    LINK = "link"


@dataclass(frozen=True)
class Held:
    """A change that did not reach the origin. It is still in the copy."""

    change: FileChange
    reason: str

    @property
    def name(self) -> str:
        """The name of the file."""
        return self.change.name


@dataclass
class Passage:
    """What became of a change set."""

    passed: list[FileChange] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    kept_apart: dict[str, str] = field(default_factory=dict)
    """For each file that another lane wrote too, the name under which the origin has this content."""


def pass_gate(
    copy: PrivateCopy,
    rule: Rule = lambda _: None,
    *,
    changes: Iterable[FileChange] | None = None,
    before_change: BeforeChange = lambda *_: None,
) -> Passage:
    """Make a copy's changes in its origin. No link is followed, and nothing that the copy has not seen is lost.

    It blocks. The caller keeps other users of the gate away from the origin meanwhile.

    Args:
        copy: The copy. What passes becomes part of its agreement with the origin.
        rule: Says which changes to hold back.
        changes: The part of `copy.changes()` to consider. The default is all of it.
        before_change: Called just before each change is made, while the origin still has what it replaces. If it raises
            `OSError`, the change is held.
    """
    changes = copy.changes() if changes is None else list(changes)
    passage = Passage()
    leading_out = _links_out(copy, changes)

    def consider(change: FileChange) -> None:
        try:
            if _is_already_there(copy, change):
                return
            reason = rule(change) or _obstacle(copy, change)
            if reason is None and change.name in leading_out:
                reason = Reason.LINK_OUT
            if reason is None:
                before_change(change.name, lambda: fingerprint(copy.tree, change.name, change.after))
                name, given = change.name, copy.agreed_fingerprint(change.name)
                copy.agree(name, put(copy.tree, name, change.after, copy.origin, name, given))
        except databases.UnavailableError:
            reason = Reason.DATABASE_IN_USE
        except (OSError, SkillError):  # one file's failure costs no other
            reason = Reason.FAILED
        if reason is None:
            passage.passed.append(change)
        else:
            passage.held.append(Held(change, str(reason)))

    # Deletions come first, since a file may take the place of a folder.
    for change in changes:
        if change.after is None:
            consider(change)
    _remove_emptied_folders(copy, passage.passed)
    for change in changes:
        if change.after is not None:
            consider(change)
    copy.save()
    return passage


def put(
    source: Tree, name: str, status: Status | None, target: Tree, new_name: str, replaces: str | None = None
) -> str | None:
    """Make `new_name` what `name` is in `source`, and return its fingerprint. A folder with files is never lost."""
    present = target.status(new_name)
    is_in_use = databases.is_database(target, new_name, present) and databases.has_side_files(target, new_name)
    if is_in_use and not databases.is_database(source, name, status):
        raise databases.UnavailableError(f"{new_name} is a database that a program has open.")
    if status is None or (present and (present == EMPTY_FOLDER) != (status == EMPTY_FOLDER)):
        target.remove(new_name)
    return transfer(source, name, status, target, new_name, replaces) if status else None


def _is_already_there(copy: PrivateCopy, change: FileChange) -> bool:
    """Tell whether the origin came to the same result by itself. If so the two agree again."""
    theirs, ours = copy.origin.status(change.name), change.after
    if theirs is None or ours is None:
        if theirs is not ours:
            return False
    elif theirs.size != ours.size or theirs.mode != ours.mode:
        return False
    content = fingerprint(copy.tree, change.name, ours)
    if content != fingerprint(copy.origin, change.name, theirs):
        return False
    copy.agree(change.name, content)
    return True


def _obstacle(copy: PrivateCopy, change: FileChange) -> Reason | None:
    name = change.name
    theirs = copy.origin.status(name)
    if theirs is None:
        above = next(filter(None, map(copy.origin.status, parents_of(name))), EMPTY_FOLDER)
        if above != EMPTY_FOLDER:
            return Reason.NOT_GIVEN
    if theirs == EMPTY_FOLDER and change.after is not None:  # a file takes the place of a folder
        if _entries_in(copy.origin, name):
            return Reason.NOT_GIVEN
        if change.before is None:
            return None
    if copy.is_as_agreed_in_origin(name, theirs):
        return None
    return Reason.NOT_GIVEN if change.before is None else Reason.CHANGED_MEANWHILE


def _entries_in(tree: Tree, folder: str) -> dict[str, Status]:
    return Tree(tree.root / folder, tree.is_ours).scan()


def _links_out(copy: PrivateCopy, changes: list[FileChange]) -> set[str]:
    """Return the new links that would lead out of the origin, alone or through the links that either side has."""
    links = {each.name: each.after for each in changes if each.after and stat.S_ISLNK(each.after.mode)}
    if not links:
        return set()
    present = copy.origin.scan()
    were_out = set(outward_links(copy.origin, present))
    out = set(outward_links(copy.origin, present | links))
    if out - were_out - links.keys():  # they would turn one of the origin's own links outwards
        return set(links)
    # Any of the others may yet be held, so each must stay inside without them too.
    known = {name: status for name, status in present.items() if status.target}
    for name, status in links.items():
        out.update(outward_links(copy.origin, known | {name: status}))
    return out & links.keys()


def _remove_emptied_folders(copy: PrivateCopy, passed: list[FileChange]) -> None:
    parents = {parent for change in passed if change.after is None for parent in parents_of(change.name)}
    for name in sorted(parents, reverse=True):
        if copy.tree.status(name) != EMPTY_FOLDER and copy.origin.status(name) == EMPTY_FOLDER:
            with contextlib.suppress(OSError):
                copy.origin.remove(name)  # it stays if it holds something
