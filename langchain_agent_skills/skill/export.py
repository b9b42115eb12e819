"""A skill as plain files, to be stored or served."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill.files import bundled_files
from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.parsing import parse_skill


def export_files(skill: Skill) -> dict[str, bytes]:
    """Return the content of each file. `SKILL.md` keeps its bytes unless the skill was changed in code."""
    if skill.scripts or skill.tools or any(isinstance(value, SkillFunction) for value in skill.resources.values()):
        raise ConfigurationError(f"{skill.name!r} holds Python functions or tools, which are not files.")
    if skill.needs_approval:
        raise ConfigurationError(f"{skill.name!r} needs approval, and a copy of it would not.")
    folder = skill.path
    files = {name: (folder / name).read_bytes() for name in bundled_files(folder, skill.nested)} if folder else {}
    for name, value in skill.resources.items():
        if not isinstance(value, SkillFunction):
            files[name] = value.encode() if isinstance(value, str) else value
    original = next((files.pop(name) for name in list(files) if name.lower() == "skill.md"), b"")
    parsed, _ = parse_skill(original, Path(skill.name, "SKILL.md"))
    if parsed is None or _content(parsed) != _content(skill):
        original = render({**skill.front_matter, "name": skill.name, "description": skill.description}, skill)
    return {"SKILL.md": original, **files}


def render(front_matter: Mapping[str, Any], skill: Skill) -> bytes:
    """Write a `SKILL.md`. Every value is quoted, so all versions of YAML read it alike."""
    header = yaml.safe_dump(dict(front_matter), default_style='"', sort_keys=False, allow_unicode=True, width=2**30)
    return f"---\n{header}---\n\n{skill.instructions}\n".encode()


def _content(skill: Skill) -> tuple[object, ...]:
    return skill.name, skill.description, skill.instructions, skill.front_matter
