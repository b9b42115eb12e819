"""What a skill's surroundings add to its `SKILL.md`: its plugin, its scripts, the skills inside it, its name."""

import os
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_agent_skills._util import is_private
from langchain_agent_skills.skill import Diagnostic, is_script
from langchain_agent_skills.sources.folder.entries import ParsedFile
from langchain_agent_skills.sources.folder.folders import Look
from langchain_agent_skills.sources.folder.namesakes import settle_name
from langchain_agent_skills.sources.folder.plugins import Plugin, is_within

_NAMED_LINKS = 10


class Traits:
    """Works out the fields of each skill that depend on other folders.

    Args:
        looks: Every folder that was looked at.
        entries: The skills to list, by folder, shallowest first.
        plugins: The plugins that they may belong to.
        shared: The folder that skills outside any plugin share, if there is one.
        around: The plugins of which only a part was given. Their skills get the name, and none of the files.
    """

    def __init__(
        self,
        looks: Mapping[str, Look],
        entries: Mapping[str, ParsedFile],
        plugins: Sequence[Plugin],
        shared: str | None,
        around: Sequence[Plugin] = (),
    ) -> None:
        self.fields: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """By folder. Most skills have none."""
        self.copies: set[str] = set()
        """The folders that only repeat a listed skill."""
        self.neighbours: dict[Path, tuple[Path, ...]] = {}
        """The folders of all the skills in each shared root."""
        self.contested: set[str] = set()
        """The names that several folders have."""
        self.diagnostics: list[Diagnostic] = []
        self._looks, self._entries = looks, entries
        self._skill_folders = {folder for folder, look in looks.items() if look.skill_file}
        self._find_nested()
        self._find_scripts()
        self._find_shared_roots(plugins, shared)
        self._name_plugins_around(around)
        self._find_outward_links()
        self._settle_names()

    def _find_nested(self) -> None:
        parents = {folder for folder in self._entries if self._looks[folder].subfolders}
        if not parents:
            return
        nested = defaultdict(list)
        for folder in self._skill_folders:
            outer = next(_holders(folder.rpartition(os.sep)[0], self._skill_folders), None)
            if outer in parents:
                nested[outer].append(_relative(folder, outer))
        for folder, names in nested.items():
            self.fields[folder]["nested"] = tuple(sorted(names))

    def _find_scripts(self) -> None:
        self._loose_scripts = []
        for folder, look in self._looks.items():
            if look.explicit_only:
                self.fields[folder]["explicit_only"] = True
            if look.script is None:
                continue
            script = os.path.join(folder, look.script)
            owner = next(_holders(folder, self._skill_folders), None)
            if owner is None:
                self._loose_scripts.append(script)
            elif is_script(_relative(script, owner)):
                self.fields[owner]["has_script_files"] = True

    def _find_shared_roots(self, plugins: Sequence[Plugin], shared: str | None) -> None:
        by_root = _by_root(plugins)
        roots = {root: Path(root) for root in [*by_root, shared] if root}
        if not roots:
            return
        inside = defaultdict(list)
        for folder in sorted(self._skill_folders):
            for holder in _holders(folder, roots):
                inside[holder].append(Path(folder))
        self.neighbours = {roots[root]: tuple(folders) for root, folders in inside.items()}
        with_scripts = self._with_loose_scripts(roots)
        for folder in self._entries:
            own = _plugin_of(folder, by_root)
            root = own.root if own else shared
            if root and is_within(folder, root):
                self.fields[folder].update(plugin=own and own.name, shared_root=roots[root])
                if root in with_scripts:
                    self.fields[folder]["has_script_files"] = True

    def _name_plugins_around(self, plugins: Sequence[Plugin]) -> None:
        if not plugins:
            return
        by_root = _by_root(plugins)
        for folder, entry in self._entries.items():
            plugin = _plugin_of(folder, by_root)
            if plugin is None or "plugin" in self.fields[folder]:
                continue
            self.fields[folder]["plugin"] = plugin.name
            if "PLUGIN_ROOT" in (entry.instructions or ""):
                message = f"It uses files of the plugin {plugin.name!r}, which lie outside the folder that was given."
                fix = f"If its skills may read all of {plugin.root}, give that folder as the source."
                self.diagnostics.append(Diagnostic("warning", message, fix, Path(folder)))

    def _with_loose_scripts(self, roots: Container[str]) -> set[str]:
        """Return those of `roots` that hold a script outside any skill."""
        found = set()
        for script in self._loose_scripts:
            for root in _holders(script, roots):
                if is_script(_relative(script, root)):
                    found.add(root)
        return found

    def _find_outward_links(self) -> None:
        outward = defaultdict(list)
        for folder, look in self._looks.items():
            owner = next(_holders(folder, self._skill_folders), None) if look.links else None
            if owner is None or owner not in self._entries:
                continue
            reach = str(self.fields.get(owner, {}).get("shared_root", owner))
            for link, target in look.links:
                is_skill = link == look.skill_file or target in self._skill_folders
                if not (is_skill or is_within(target, reach) or is_private(os.path.basename(link))):
                    outward[owner].append(_relative(link, owner))
        for folder, links in outward.items():
            named = ", ".join(links[:_NAMED_LINKS])
            if len(links) > _NAMED_LINKS:
                named += f" and {len(links) - _NAMED_LINKS} more"
            message = f"These links lead out of the skill's folder, so they are no part of it: {named}."
            fix = "Copy the files in, or link the skill's whole folder."
            self.diagnostics.append(Diagnostic("warning", message, fix, Path(folder)))

    def _settle_names(self) -> None:
        first: dict[str, str] = {}
        namesakes: dict[str, list[str]] = {}
        for folder, entry in self._entries.items():
            if entry.name and first.setdefault(entry.name, folder) is not folder:
                namesakes.setdefault(entry.name, [first[entry.name]]).append(folder)
        self.contested.update(namesakes)
        for name, folders in namesakes.items():
            names, diagnostics = settle_name(name, folders, self._entries, self._looks)
            self.diagnostics += diagnostics
            self.copies.update(set(folders).difference(names))
            for folder, listed_name in names.items():
                self.fields[folder]["name"] = listed_name


def _by_root(plugins: Sequence[Plugin]) -> dict[str, list[Plugin]]:
    by_root = defaultdict(list)
    for plugin in plugins:
        by_root[plugin.root].append(plugin)
    return by_root


def _plugin_of(folder: str, by_root: Mapping[str, Sequence[Plugin]]) -> Plugin | None:
    """Return the nearest plugin that holds the skill in `folder`."""
    for root in _holders(folder, by_root):
        for plugin in by_root[root]:
            if plugin.holds(folder):
                return plugin
    return None


def _holders(path: str, folders: Container[str]) -> Iterator[str]:
    """Yield those of `folders` that are `path` or lie above it, nearest first."""
    while path:
        if path in folders:
            yield path
        path = path.rpartition(os.sep)[0]


def _relative(path: str, folder: str) -> str:
    return path[len(folder) + 1 :].replace(os.sep, "/")
