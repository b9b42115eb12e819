"""What a source returns."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.model import Skill


class Listing:
    """Skills, and the diagnostics made while finding them. It never changes.

    A source returns the same object for as long as nothing has changed. Everything downstream
    keeps its work by that identity, which is why a model call costs the same at any library size.
    """

    def __init__(self, skills: Iterable[Skill] = (), diagnostics: Iterable[Diagnostic] = ()) -> None:
        self.skills = tuple(skills)
        self.diagnostics = tuple(diagnostics)

    def __iter__(self) -> Iterator[Skill]:
        return iter(self.skills)

    def __len__(self) -> int:
        return len(self.skills)

    @cached_property
    def by_name(self) -> dict[str, Skill]:
        """The first skill of each name."""
        named: dict[str, Skill] = {}
        for skill in self.skills:
            named.setdefault(skill.name, skill)
        return named

    @cached_property
    def for_model(self) -> dict[str, Skill]:
        """Those of `by_name` that a model may load by itself."""
        return {name: skill for name, skill in self.by_name.items() if not skill.user_only}

    @property
    def may_have_scripts(self) -> bool:
        return any(skill.scripts or skill.path for skill in self._script_holders)

    @cached_property
    def _script_holders(self) -> list[Skill]:
        """Code skills are asked each time, because scripts can be added to them at any time."""
        return [skill for skill in self.skills if skill.has_files or skill.scripts]
