"""A skill as plain files, to be stored or served."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill.files import bundled_files
from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.parsing import parse_skill


def export_files(skill: Skill, max_bytes: float = math.inf) -> dict[str, bytes]:
    """Return the content of each file. `SKILL.md` keeps its bytes unless the skill was changed in code.

    Args:
        skill: A file skill, or one made in code from text and bytes.
        max_bytes: The most to read from its folder.

    Raises:
        ConfigurationError: It holds functions, or needs approval.
        SourceError: Its files hold more than `max_bytes`.
    """
    if skill.scripts or skill.tools or any(isinstance(value, SkillFunction) for value in skill.resources.values()):
        raise ConfigurationError(f"{skill.name!r} holds Python functions or tools, which are not files.")
    if skill.needs_approval:
        raise ConfigurationError(f"{skill.name!r} needs approval, and a copy of it would not.")
    files = _files_on_disk(skill, max_bytes)
    for name, value in skill.resources.items():
        if isinstance(value, str):
            files[name] = value.encode()
        elif isinstance(value, bytes):
            files[name] = value

    own_name = next((name for name in files if name.lower() == "skill.md"), "SKILL.md")
    skill_file = files.pop(own_name, b"")
    parsed, _ = parse_skill(skill_file, Path(skill.name, "SKILL.md"))
    if parsed is None or _content(parsed) != _content(skill):
        skill_file = render({**skill.front_matter, "name": skill.name, "description": skill.description}, skill)
    return {"SKILL.md": skill_file, **files}


def _files_on_disk(skill: Skill, max_bytes: float) -> dict[str, bytes]:
    if skill.path is None:
        return {}
    paths = {name: skill.path / name for name in bundled_files(skill.path, skill.nested)}
    if sum(path.stat().st_size for path in paths.values()) > max_bytes:
        raise SourceError(f"{skill.name!r} is over the limit of {max_bytes:,} bytes.")
    return {name: path.read_bytes() for name, path in paths.items()}


def render(front_matter: Mapping[str, Any], skill: Skill) -> bytes:
    """Write a `SKILL.md`. Every value is quoted, so all versions of YAML read it alike."""
    header = yaml.safe_dump(dict(front_matter), default_style='"', sort_keys=False, allow_unicode=True, width=2**30)
    return f"---\n{header}---\n\n{skill.instructions}\n".encode()


def _content(skill: Skill) -> tuple[object, ...]:
    return skill.name, skill.description, skill.instructions, skill.front_matter
