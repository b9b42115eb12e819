"""What a source returns."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from langchain_agent_skills.objects.diagnostic import Diagnostic
from langchain_agent_skills.objects.skill import Skill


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
