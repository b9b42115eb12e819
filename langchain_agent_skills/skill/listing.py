"""What a source returns."""

import os
from bisect import bisect_left
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.model import Skill

_name = attrgetter("name")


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
    def by_name(self) -> "SkillsByName":
        """The first skill of each name."""
        if len(set(map(_name, self.skills))) == len(self.skills):
            return SkillsByName(self.skills)
        first: dict[str, Skill] = {}
        for skill in self.skills:
            first.setdefault(skill.name, skill)
        return SkillsByName(tuple(first.values()))

    @cached_property
    def for_model(self) -> "SkillsByName":
        """Those of `by_name` that a model may load by itself."""
        allowed = [skill for skill in self.by_name.values() if not skill.user_only]
        if len(allowed) == len(self.by_name):
            return self.by_name
        return SkillsByName(tuple(allowed))

    @property
    def may_have_scripts(self) -> bool:
        """Whether any of the skills has a script."""
        return any(skill.has_scripts for skill in self._script_holders)

    def at(self, folder: Path) -> Skill | None:
        """Return the listed skill whose folder this is, or None."""
        return next((skill for skill in self._by_parent.get(str(folder.parent), ()) if skill.path == folder), None)

    def siblings_of(self, skill: Skill) -> list[Skill]:
        """Return the other listed skills whose folders are beside this one's."""
        if skill.path is None:
            return []
        return [other for other in self._by_parent.get(str(skill.path.parent), ()) if other.path != skill.path]

    @cached_property
    def _by_parent(self) -> Mapping[str, list[Skill]]:
        children = defaultdict(list)
        for skill in self.by_name.values():
            if skill.path is not None:
                children[os.path.dirname(skill.path)].append(skill)
        return children

    @cached_property
    def _script_holders(self) -> list[Skill]:
        """The skills that are worth asking. Scripts can be added to a code skill at any time."""
        for skill in self.skills:
            if skill.has_scripts:
                return [skill]
        return [skill for skill in self.skills if skill.has_script_files]


class SkillsByName(Mapping[str, Skill]):
    """Skills with distinct names, in their listing's order.

    A name is found by bisection. A dict for each of thousands of tenants would take ten times the memory.
    """

    def __init__(self, skills: tuple[Skill, ...]) -> None:
        self._skills = skills
        ordered = tuple(sorted(skills, key=_name))
        self._ordered = skills if ordered == skills else ordered

    def __getitem__(self, name: str) -> Skill:
        place = bisect_left(self._ordered, str(name), key=_name)
        if place == len(self._ordered) or self._ordered[place].name != name:
            raise KeyError(name)
        return self._ordered[place]

    def __iter__(self) -> Iterator[str]:
        return map(_name, self._skills)

    def __len__(self) -> int:
        return len(self._skills)

    def __or__(self, more: dict[str, Skill]) -> Mapping[str, Skill]:
        layers: list[Any] = [more, self]
        return ChainMap(*layers)

    def values(self) -> tuple[Skill, ...]:  # type: ignore[override]
        """Return the skills, without looking each up."""
        return self._skills
