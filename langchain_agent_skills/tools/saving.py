"""`save_skill`: a folder of the workspace is checked, shown to a person, and kept as a skill.

The folder is read once, into memory. Those same bytes are checked, shown and saved, whatever a script does meanwhile.
"""

import asyncio
import hashlib
import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from langchain_agent_skills import prompts
from langchain_agent_skills._util import is_private, is_private_key, is_secret
from langchain_agent_skills.errors import SkillError, SourceError
from langchain_agent_skills.runs import ask_person
from langchain_agent_skills.skill import IGNORED, is_environment, is_searched, parse_skill
from langchain_agent_skills.thread import Caller, audit, take_turn, worded_errors
from langchain_agent_skills.tools.spec import Parameters, Reply, ToolSpec
from langchain_agent_skills.tools.workspace_files import FileAccess, file_access

MAX_FILES = 500
MAX_BYTES = 10_000_000
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")


class SaveParameters(Parameters):
    """What `save_skill` takes."""

    path: str = Field(pattern=r"^[^\x00]*$", description=prompts.saving.PATH)


@dataclass
class _Draft:
    """What a folder held when it was read."""

    files: dict[str, bytes] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    """What no skill bundles, such as `__pycache__`."""
    problems: list[str] = field(default_factory=list)

    @property
    def digest(self) -> str:
        hashes = sorted((name, hashlib.sha256(data).hexdigest()) for name, data in self.files.items())
        return hashlib.sha256(ascii(hashes).encode()).hexdigest()


async def _save(caller: Caller, parameters: SaveParameters) -> Reply:
    save_to = caller.config.save_to
    assert save_to  # or there would be no such tool
    await take_turn(caller)
    access = await file_access(caller)
    with worded_errors():
        draft = await asyncio.to_thread(_read, access, parameters.path)
    name = await asyncio.to_thread(_checked_name, draft)
    holders = await save_to.holders_of(name, caller.runtime, caller.tenant)
    if not all(skill.is_saved for skill in holders):
        raise _refusal(prompts.saving.name_is_taken(name))

    if caller.config.save_approval:
        question = prompts.saving.question(name, draft.digest, draft.files, replaces=bool(holders))
        response = await _ask(caller, parameters, name, question)
        if response is not None:
            return response, {"decision": "respond"}
    try:
        await save_to.save(name, draft.files, caller.runtime, caller.tenant)
    except SourceError as error:
        raise _refusal(str(error)) from None
    await audit(caller, "saved", None, "ok", skill_name=name, content_version=draft.digest)
    artifact = {"skill": name, "content_version": draft.digest, "files": sorted(draft.files)}
    notes = map(prompts.files.as_note, access.files.notes())
    return "\n".join([prompts.saving.saved(name, draft.left_out), *notes]), artifact | access.files.remember()


async def _ask(caller: Caller, parameters: SaveParameters, name: str, question: str) -> str | None:
    """Return None if a person approves, or what they said in the tool's place. Any other answer is an error."""
    if not caller.has_checkpointer:
        raise SkillError(prompts.saving.NO_CHECKPOINTER)
    review = await ask_person(caller, SAVE.name, parameters.model_dump(), question)
    decision = review.decision
    await audit(caller, "decided", None, decision["type"], skill_name=name)
    if decision["type"] == "respond":
        return decision["message"]
    if decision["type"] == "reject":
        raise SkillError(prompts.saving.rejected(decision.get("message")))
    if decision["type"] == "edit":
        raise SkillError(prompts.saving.EDITED)
    if not review.is_current:
        raise SkillError(prompts.saving.CHANGED_WHILE_WAITING)
    return None


def _read(access: FileAccess, path: str) -> _Draft:
    root = access.real_path(path)
    if not root.is_dir():
        raise _refusal(prompts.saving.not_a_folder(path))
    draft = _Draft()
    names = _names_below(root, draft)
    room = MAX_BYTES
    for name in names:
        real = Path(os.path.realpath(root / name))
        target = real.relative_to(root).as_posix() if real.is_relative_to(root) else None
        if target not in names or not real.is_file():
            draft.problems.append(prompts.saving.is_no_file(name))
            continue
        with access.open(posixpath.join(path, target)) as file:
            data = file.read(room + 1)
        room -= len(data)
        if room < 0:
            raise _refusal(prompts.saving.too_large(MAX_FILES, MAX_BYTES))
        if is_private_key(real) or access.shown(data) != data:
            draft.problems.append(prompts.saving.is_secret(name))
        draft.files[name] = data
    return draft


def _names_below(root: Path, draft: _Draft) -> list[str]:
    """List what may be saved, following no link. What may not is noted in `draft`."""
    names = []
    folders = [root]
    for folder in folders:
        for entry in sorted(folder.iterdir()):
            name = entry.relative_to(root).as_posix()
            is_folder = entry.is_dir() and not entry.is_symlink()
            if is_secret(entry.name):
                draft.problems.append(prompts.saving.is_secret(name))
            elif "\\" in name or not name.isprintable():
                draft.problems.append(prompts.saving.has_odd_name(name))
            elif is_private(entry.name) or not is_searched(entry.name):
                draft.left_out.append(name)
            elif not is_folder:
                names.append(name)
            elif is_environment(os.listdir(entry)):
                draft.left_out.append(name)
            else:
                folders.append(entry)
            if len(names) + len(folders) - 1 > MAX_FILES:
                raise _refusal(prompts.saving.too_large(MAX_FILES, MAX_BYTES))
    return names


def _checked_name(draft: _Draft) -> str:
    """Return the skill's name, or raise all that is wrong. What loading would only repair must be mended too."""
    skill_files = [name for name in draft.files if name.lower() == "skill.md"]
    if len(skill_files) != 1:
        raise _refusal(*draft.problems, prompts.saving.NO_SKILL_FILE)
    data = draft.files["SKILL.md"] = draft.files.pop(skill_files[0])
    skill, found = parse_skill(data, "SKILL.md", Path("skill"))
    if skill is None:
        raise _refusal(*draft.problems, *map(str, found))
    if not _NAME.fullmatch(skill.name):
        raise _refusal(*draft.problems, prompts.saving.BAD_NAME)
    _, found = parse_skill(data, "SKILL.md", Path(skill.name))  # the draft's folder may have any name
    problems = draft.problems + [str(each) for each in found if not each.message.startswith(IGNORED)]
    if problems:
        raise _refusal(*problems)
    return skill.name


def _refusal(*problems: str) -> SkillError:
    return SkillError(prompts.saving.not_saved(problems))


SAVE = ToolSpec("save_skill", prompts.saving.DESCRIPTION, SaveParameters, _save, workspace_use="exclusive")
