"""What a source returns."""

import os
from bisect import bisect_left
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.model import Skill

_name, _folder = attrgetter("name"), attrgetter("_path_text")


class Listing:
    """Skills, and the diagnostics made while finding them. It never changes.

    A source returns the same object for as long as nothing has changed. Everything downstream
    keeps its work by that identity, which is why a model call costs the same at any library size.
    """

    def __init__(self, skills: Iterable[Skill] = (), diagnostics: Iterable[Diagnostic] = ()) -> None:
        self.skills = tuple(skills)
        self.diagnostics = tuple(diagnostics)
        self._script_check = -1, False

    def __iter__(self) -> Iterator[Skill]:
        return iter(self.skills)

    def __len__(self) -> int:
        return len(self.skills)

    @cached_property
    def by_name(self) -> "SkillMap":
        """The first skill of each name."""
        if len(set(map(_name, self.skills))) == len(self.skills):
            return SkillMap(self.skills, _name)
        first: dict[str, Skill] = {}
        for skill in self.skills:
            first.setdefault(skill.name, skill)
        return SkillMap(tuple(first.values()), _name)

    @cached_property
    def for_model(self) -> "SkillMap":
        """Those of `by_name` that a model may load by itself."""
        allowed = [skill for skill in self.by_name.values() if not skill.user_only]
        if len(allowed) == len(self.by_name):
            return self.by_name
        return SkillMap(tuple(allowed), _name)

    @property
    def may_have_scripts(self) -> bool:
        """Whether any of the skills has a script."""
        added = Skill._scripts_added
        if self._script_check[0] != added:
            self._script_check = added, any(skill.has_scripts for skill in self.skills)
        return self._script_check[1]

    @cached_property
    def may_have_script_files(self) -> bool:
        """Whether any of the skills may have a script that is a file, and not a function."""
        return any(skill.path is not None and (skill.has_script_files or skill.grant.read) for skill in self.skills)

    def at(self, folder: Path) -> Skill | None:
        """Return the listed skill whose folder this is, or None."""
        return self._by_folder.get(str(folder))

    def siblings_of(self, skill: Skill) -> list[Skill]:
        """Return the other listed skills whose folders are beside this one's."""
        if not skill._path_text:
            return []
        parent = os.path.join(os.path.dirname(skill._path_text), "")
        below = self._by_folder.starting_with(parent)
        return [s for s in below if os.sep not in s._path_text[len(parent) :] and s._path_text != skill._path_text]

    @cached_property
    def _by_folder(self) -> "SkillMap":
        return SkillMap(tuple(filter(_folder, self.by_name.values())), _folder)


class SkillMap(Mapping[str, Skill]):
    """Skills by name or by folder, in their listing's order.

    A key is found by bisection. A dict for each of thousands of tenants would take ten times the memory.
    """

    def __init__(self, skills: tuple[Skill, ...], text_of: Callable[[Skill], str]) -> None:
        self._skills, self._text_of = skills, text_of
        ordered = tuple(sorted(skills, key=text_of))
        self._ordered = skills if ordered == skills else ordered

    def __getitem__(self, key: str) -> Skill:
        place = bisect_left(self._ordered, str(key), key=self._text_of)
        if place == len(self._ordered) or self._text_of(self._ordered[place]) != key:
            raise KeyError(key)
        return self._ordered[place]

    def __iter__(self) -> Iterator[str]:
        return map(self._text_of, self._skills)

    def __len__(self) -> int:
        return len(self._skills)

    def __or__(self, more: dict[str, Skill]) -> Mapping[str, Skill]:
        layers: list[Any] = [more, self]
        return ChainMap(*layers)

    def starting_with(self, prefix: str) -> tuple[Skill, ...]:
        """Return the skills whose keys start with `prefix`."""
        first, end = (bisect_left(self._ordered, key, key=self._text_of) for key in (prefix, prefix + "\U0010ffff"))
        return self._ordered[first:end]

    def values(self) -> tuple[Skill, ...]:  # type: ignore[override]
        """Return the skills, without looking each up."""
        return self._skills
