"""All that a skill's scripts are known to need, for a person to see at once."""

from dataclasses import dataclass, field
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages.declared import declared_packages
from langchain_agent_skills.packages.known import keys_like
from langchain_agent_skills.packages.needs import Needs, needs_of
from langchain_agent_skills.packages.package import Package
from langchain_agent_skills.skill import RunRequest, bundled_files, is_script

_MOST_SCRIPTS = 200


@dataclass
class Survey:
    """The needs of every script of one skill."""

    scripts: list[Path] = field(default_factory=list)
    declared: set[Package] = field(default_factory=set)
    undeclared: set[Package] = field(default_factory=set)
    """The well-known packages that they import."""
    needs: list[Needs] = field(default_factory=list)
    problems: set[str] = field(default_factory=set)
    """Why a script would not start."""


def survey_skill(folder: Path, nested: tuple[str, ...] = ()) -> Survey:
    """Read a skill's scripts, less those of the skills `nested` in it. This blocks."""
    survey = Survey([folder / name for name in bundled_files(folder, nested) if is_script(name)][:_MOST_SCRIPTS])
    requests = [RunRequest(workspace=folder, skill_dir=folder, script=script) for script in survey.scripts]
    for request in [*requests, RunRequest(workspace=folder, skill_dir=folder, command="true")]:
        try:
            survey.declared.update(declared_packages(request))
        except SkillError as error:
            survey.problems.add(str(error))
    survey.needs = [needs_of(request) for request in requests]
    declared = {package.key for package in survey.declared}
    for needs in survey.needs:
        found = [*needs.in_headers, *(package for _, package in needs.imported)]
        survey.undeclared.update(package for package in found if declared.isdisjoint(keys_like(package)))
    return survey
