"""Bringing the copy's commits to the user's repository, and taking them back."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.events import CommitsSetAside
from langchain_agent_skills.workspace.project.git import Git, revisions
from langchain_agent_skills.workspace.project.repository import Refs, head_commit, ids_in
from langchain_agent_skills.workspace.project.twin import Twin, branches_and_tags
from langchain_agent_skills.workspace.tree import EMPTY_FOLDER, Tree

_LINK_MODE, _SUBMODULE_MODE = "120000", "160000"


@dataclass(frozen=True)
class _Arrival:
    """What the copy's commits have become in the user's repository, where no ref names them yet."""

    tips: Refs
    """The user's id for each ref that the run has set."""
    commits: list[str]
    held: list[str]
    """The files that they change and may not."""


def bring_commits_back(twin: Twin, is_guarded: Callable[[str], bool]) -> CommitsSetAside | None:
    """Do to the user's branches what a run did to the copy's, after its files have been through the gate.

    Where that would lose something, or get a file past the gate, no branch moves and the commits get a ref of ours.

    Args:
        twin: The copy's repository.
        is_guarded: Tells by its name in the project whether a file may be committed only as the user's folder has it.
    """
    memory, now = twin.memory, twin.refs()
    if now is None or now == branches_and_tags(memory.shown):
        return None
    try:
        arrival = _receive(twin, now, is_guarded)
        reason = "held" if arrival.held else _move_branches(twin, now, arrival)
        event = _set_aside(twin, arrival, reason) if reason else None
    except (OSError, SkillError) as error:
        event = CommitsSetAside("failed", detail=str(error))
    if event:
        memory.real, memory.index = {}, ""  # so the next call starts from the user's again
    memory.shown = {name: value for name, value in memory.shown.items() if name.startswith("refs/remotes/")} | now
    twin.save()
    return event


def keep_stash(twin: Twin) -> CommitsSetAside | None:
    """Give a new stash a ref of ours. What it holds, often the user's own work, has just left the user's folder."""
    stash = twin.stash()
    if stash is None or stash == twin.memory.stash or (now := twin.refs()) is None:
        return None
    twin.memory.stash = stash
    try:
        event = _set_aside(twin, _receive(twin, {"HEAD": now["HEAD"], "refs/stash": stash}, lambda _: False), "stashed")
    except (OSError, SkillError) as error:
        event = CommitsSetAside("failed", detail=str(error))
    twin.save()
    return event


def undo_commits(twin: Twin) -> None:
    """Move the user's refs back, the latest move first, as far as they are still where the conversation left them."""
    repository, moves = twin.repository, twin.memory.moves
    if not moves:
        return
    with repository.locked():
        while moves and not repository.is_busy():
            before, after = moves[-1]
            names = {*before, *after}
            if _only(repository.refs, names) != after or names & repository.checked_out_elsewhere():
                break
            repository.move(after, before, keep_staged=True)
            moves.pop()
            twin.save()
    moves.clear()
    twin.save()


def _receive(twin: Twin, now: Refs, is_guarded: Callable[[str], bool]) -> _Arrival:
    """Check the run's objects in quarantine, and add them to the user's."""
    repository, memory, subfolder = twin.repository, twin.memory, twin.subfolder
    tips = {name: value for name, value in now.items() if value != memory.shown.get(name) and value in ids_in(now)}
    if not tips:
        return _Arrival({}, [], [])
    # Outside the subfolder, no object may be named. And the user's refs would name some.
    start = subfolder.store if subfolder else repository.git
    known = {*ids_in(memory.shown), *memory.shown_as.values()}
    with (
        start.quarantined(twin.records, twin.readable) as unchecked,
        start.quarantined(twin.records, twin.readable) as checked,
    ):
        twin.copy_objects_to(Path(unchecked.variables["GIT_OBJECT_DIRECTORY"]))
        unchecked.send(tips.values(), known, checked)
        new = revisions(tips.values(), known)
        checked("rev-list", "--objects", "--quiet", "--stdin", text=new)  # it fails if anything is missing
        lines = checked("rev-list", "--topo-order", "--reverse", "--parents", "--stdin", text=new).splitlines()
        commits = [line.split() for line in lines]
        held = _held_in(checked, [commit for commit, *_ in commits], twin, is_guarded)
        if subfolder is None:
            checked.send(tips.values(), known, repository.git, loose=True)
            return _Arrival(tips, [commit for commit, *_ in commits], held)
        checked.send(tips.values(), known, subfolder.store, loose=True)

    with repository.git.quarantined(twin.records, [*repository.objects, subfolder.objects]) as both:
        starts = [*memory.real.values(), head_commit(memory.real), memory.real.get(now["HEAD"])]
        whole = subfolder.graft(both, commits, [each for each in starts if each and not each.startswith("refs/")])
        tips = {name: whole[both.line("rev-parse", f"{value}^{{commit}}")] for name, value in tips.items()}
        both.send(tips.values(), ids_in(memory.real), repository.git, loose=True)
    subfolder.remember(whole)
    return _Arrival(tips, [whole[commit] for commit, *_ in commits], held)


def _held_in(git: Git, commits: list[str], twin: Twin, is_guarded: Callable[[str], bool]) -> list[str]:
    """Return the files that a checkout of one of `commits` would get past the gate."""
    options = ("-z", "-r", "-m", "--root", "--no-commit-id", "--no-renames", "--stdin")
    fields = git.fields("diff-tree", *options, text=revisions(commits, ()))
    held = set()
    for change, name in zip(fields[::2], fields[1::2], strict=True):
        old_mode, mode, _, content, _ = change.removeprefix(":").split(" ")
        if old_mode == mode == _SUBMODULE_MODE:
            continue
        needs_a_look = mode == _LINK_MODE or is_guarded(twin.prefix + name)
        if needs_a_look and not _user_has(git, twin.repository.git.folder, name, mode, content):
            held.add(twin.prefix + name)
    return sorted(held)


def _user_has(git: Git, folder: Path, name: str, mode: str, content: str) -> bool:
    status = Tree(folder, is_ours=False).status(name)
    if status == EMPTY_FOLDER:  # it has taken a file's place
        status = None
    if status is None or int(mode, 8) == 0:
        return status is None and int(mode, 8) == 0
    if stat.S_IFMT(status.mode) != stat.S_IFMT(int(mode, 8)):
        return False
    text = status.target or os.fsdecode((folder / name).read_bytes())
    spellings = {text, text.replace("\r\n", "\n")}  # git stores the second under `core.autocrlf`
    return any(git.line("hash-object", "--no-filters", "--stdin", text=each) == content for each in spellings)


def _move_branches(twin: Twin, now: Refs, arrival: _Arrival) -> str | None:
    """Move the user's refs, or return why they must stay."""
    repository, memory = twin.repository, twin.memory
    made_here = {name for before, after in memory.moves for name in after.keys() - before.keys()}
    removed = branches_and_tags(memory.shown).keys() - now.keys()
    wanted = {name: value for name, value in memory.real.items() if name not in removed} | arrival.tips
    if now["HEAD"].startswith("refs/") and now["HEAD"] != memory.shown["HEAD"]:
        wanted["HEAD"] = now["HEAD"]
    if not memory.real:
        return "user_was_first"
    if removed - made_here or _rewrites(twin, wanted, arrival):
        return "rewrites"

    names = {"HEAD", memory.real["HEAD"], wanted["HEAD"], *removed, *arrival.tips}
    before, after = _only(memory.real, names), _only(wanted, names)
    try:
        with repository.locked():
            is_as_found = _only(repository.refs, names) == before and twin.index_digest() == memory.index
            if not is_as_found or repository.is_busy() or names & repository.checked_out_elsewhere():
                return "user_was_first"
            repository.move(before, after)
            memory.index = twin.index_digest()
    except FileExistsError:  # the user's git has the lock
        return "user_was_first"
    memory.real = wanted
    memory.moves.append((before, after))
    memory.own_commits += arrival.commits
    return None


def _rewrites(twin: Twin, wanted: Refs, arrival: _Arrival) -> bool:
    """Tell whether a ref would lose a commit of the user's, or change its meaning. The run may amend its own."""
    git, real = twin.repository.git, twin.memory.real
    if head_commit(real) and not head_commit(wanted):
        return True
    if not real["HEAD"].startswith("refs/"):  # a detached HEAD may be all that names the user's commits
        lost = git("rev-list", "--stdin", text=revisions([real["HEAD"]], ids_in(wanted))).split()
        if not set(lost) <= set(twin.memory.own_commits):
            return True
    short_names = {name.split("/", 2)[-1] for name in real}
    for name, tip in arrival.tips.items():
        if name not in real and name.split("/", 2)[-1] in short_names:  # git would take one for the other
            return True
        if name in real and name != "HEAD":
            lost = git("rev-list", "--stdin", text=revisions([real[name]], [tip])).split()
            if name.startswith("refs/tags/") or not set(lost) <= set(twin.memory.own_commits):
                return True
    return False


def _set_aside(twin: Twin, arrival: _Arrival, reason: str) -> CommitsSetAside:
    refs = {f"refs/skills/{tip[:12]}": tip for tip in arrival.tips.values()}
    twin.repository.git("update-ref", "--stdin", text="".join(f"update {name} {tip}\n" for name, tip in refs.items()))
    return CommitsSetAside(reason, sorted(refs), arrival.held)


def _only(refs: Refs, names: set[str]) -> Refs:
    return {name: value for name, value in refs.items() if name in names}
