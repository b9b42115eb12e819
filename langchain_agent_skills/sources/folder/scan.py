"""Finding the skills below a folder, at the cost of what has changed."""

import os
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

from langchain_agent_skills.skill import Diagnostic, Library, Listing, Skill, StoredSkill
from langchain_agent_skills.sources.folder.entries import ParsedFile, cache_of, load_entries, read_entries, save_entries
from langchain_agent_skills.sources.folder.folders import Look, Note, look_at, stamp
from langchain_agent_skills.sources.folder.plugins import Plugin, is_within, plugins_above
from langchain_agent_skills.sources.folder.traits import Traits

__all__ = ["Scan", "stamp"]

# Up to this many skills, reading them all takes less time than opening an index.
_STORED_ABOVE = 200
# Saving costs as much as the library is large. A few edits are cheaper to read again at each start.
_SAVE_AT_SHARE = 0.02
_name = attrgetter("name")


class Scan:
    """The skills at or below `root`, which is a folder or one `SKILL.md`.

    Args:
        root: Where to look.
        shared: True, or a folder above `root`, to make that the `shared_root` of skills outside any plugin.
        keep: Keep a large library's entries and index in the cache, and leave its instructions on disk.
        look_above: Also read the manifests above `root`. They name its plugins, and open nothing outside it.
        watch: Called with each folder before it is looked at, so that no later change can go unseen.
    """

    def __init__(
        self,
        root: Path,
        *,
        shared: bool | Path = False,
        keep: bool = False,
        look_above: bool = False,
        watch: Callable[[str], None] = lambda folder: None,
    ) -> None:
        self._root, self._named_file = _locate(root)
        self._shared = os.path.realpath(self._root if shared is True else shared) if shared else None
        self._keep, self._look_above, self._watch = keep, look_above, watch
        self._library = Library(cache_of(self._named_file or self._root))
        self._looks, self._entries = load_entries(self._library.cache) if keep else ({}, {})
        self._skills: dict[str, Skill] = {}
        self._traits = Traits({}, {}, [], None)
        self._linking: list[str] = []
        self._unsaved = 0
        self.listing = Listing()
        """The same object, for as long as `update` finds nothing new."""
        self._rebuild(self._looks.keys())

    @property
    def skill_files(self) -> list[str]:
        """Every `SKILL.md` at or below the root, copies and unusable ones included."""
        return [file for folder in self._entries if (file := self._looks[folder].skill_file)]

    def is_current(self) -> bool:
        """Tell whether a new scan would find the same, without listing or reading anything."""
        return not self.stale_folders()

    def stale_folders(self, among: Iterable[str] | None = None) -> set[str]:
        """Return the folders whose time stamps have changed. By default all are compared."""
        looks = self._looks
        if among is None:
            among = list(looks)
        return {folder for folder in among if folder in looks and not looks[folder].is_current()}

    def update(self, touched: Collection[str] | None = None) -> None:
        """Bring `listing` up to date. `touched` holds the folders in which something happened, if that is known."""
        suspects = None
        if touched is not None:
            # A look also depends on files one level down, and on where its links lead.
            suspects = {*touched, *map(os.path.dirname, touched), *(self._linking if touched else ())}
        stale = self.stale_folders(suspects)
        if stale and not self._swap_edited(stale):
            self._rebuild(stale)

    def _swap_edited(self, stale: set[str]) -> bool:
        """Replace the skills whose text alone was edited. Return False, with nothing done, after any other change."""
        if not self._skills.keys() >= stale:
            return False
        looks = {folder: self._look_at(folder) for folder in stale}
        if any(
            look._replace(signature=0) != self._looks[folder]._replace(signature=0) for folder, look in looks.items()
        ):
            return False
        entries = dict(self._read(looks, len(self._entries)))
        for folder, entry in entries.items():
            before = self._entries[folder]
            if (entry.name, entry.notes) != (before.name, before.notes) or entry.name in self._traits.contested:
                return False
        self._looks.update(looks)
        edited = {folder: entry for folder, entry in entries.items() if entry is not self._entries[folder]}
        self._entries.update(edited)
        skills, stored = list(self.listing), dict(self._library.skills)
        for folder, entry in edited.items():
            stored.pop(getattr(self._skills[folder], "key", 0), None)
            skill = self._skills[folder] = self._skill(folder, entry, self._traits)
            skills[bisect_left(skills, skill.name, key=_name)] = skill
            if isinstance(skill, StoredSkill):
                stored[skill.key] = skill
        if edited:
            self._library.replace(stored)
            self.listing = Listing(skills, self.listing.diagnostics)
        self._save(len(stale))
        return True

    def _rebuild(self, suspects: Collection[str]) -> None:
        """Walk the tree again. Only `suspects` and new folders cost a system call."""
        looks: dict[str, Look] = {}
        self._walk(self._root, looks, suspects, follow_links=not self._named_file)
        listed = [self._root] if self._named_file else list(looks)
        above = self._plugins_above(looks)
        # Only a plugin that was given whole shares its files. One that lies around `root` may be the application.
        plugins = [plugin for plugin in above if plugin.root in looks]
        around = [plugin for plugin in above if plugin.root not in looks]
        if self._shared:
            self._walk(self._shared, looks, suspects, follow_links=False)
        # The deepest declaration first, so that a plugin's own manifest beats a marketplace's entry.
        plugins[:0] = [Plugin(*plugin) for look in reversed(looks.values()) for plugin in look.plugins]

        entries = {folder: self._entries.get(folder) for folder in listed if looks[folder].skill_file}
        changed = {}
        for folder, entry in entries.items():
            if not entry or looks[folder] is not self._looks.get(folder):
                changed[folder] = looks[folder]
        complete: dict[str, Any] = entries | dict(self._read(changed, len(entries)))
        removed = len(self._entries.keys() - entries.keys())
        traits = Traits(looks, complete, plugins, self._shared, around)
        notes: list[Note] = []
        for folder in listed:
            notes += looks[folder].notes
        for parsed in complete.values():
            notes += parsed.notes

        self._looks = looks
        self._linking = [folder for folder, look in looks.items() if look.links]
        self._list(complete, traits, [*map(_diagnostic, notes), *traits.diagnostics])
        self._save(len(changed) + removed)

    def _walk(self, start: str, looks: dict[str, Look], suspects: Collection[str], *, follow_links: bool) -> None:
        # Breadth first, so that the shallowest skill keeps a contested name.
        queue = deque([start])
        while queue:
            folder = queue.popleft()
            if folder in looks:
                continue
            look = self._looks.get(folder)
            if look is None:
                look = self._look_at(folder)
            elif folder in suspects:
                self._watch(folder)
                if not look.is_current():
                    look = self._look_at(folder)
            looks[folder] = look
            for _, target in look.links:
                if target not in look.subfolders:
                    self._watch(os.path.dirname(target))
            queue.extend(look.subfolders if follow_links else (f for f in look.subfolders if is_within(f, start)))

    def _look_at(self, folder: str) -> Look:
        self._watch(folder)
        if folder == self._root:
            return look_at(folder, is_root=True, settle=self._keep, skill_file=self._named_file)
        return look_at(folder, is_root=False, settle=self._keep)

    def _plugins_above(self, looks: dict[str, Look]) -> list[Plugin]:
        if not self._look_above:
            return []
        linked = [target for look in looks.values() for _, target in look.links if target in looks]
        return plugins_above([self._root, *(folder for folder in linked if not is_within(folder, self._root))])

    def _read(self, looks: dict[str, Look], library_size: int) -> Iterator[tuple[str, ParsedFile]]:
        files = {folder: look.skill_file for folder, look in looks.items() if look.skill_file}
        return read_entries(files, self._entries, whole=not self._keep or library_size <= _STORED_ABOVE)

    def _list(self, entries: dict[str, ParsedFile], traits: Traits, diagnostics: list[Diagnostic]) -> None:
        """Make the listing, of the same objects as before where nothing about them has changed."""
        reusable = self._skills if traits.neighbours == self._traits.neighbours else {}
        skills: dict[str, Skill] = {}
        for folder, entry in entries.items():
            if not entry.name or folder in traits.copies:
                continue
            fields, skill = traits.fields.get(folder), reusable.get(folder)
            if skill is None or entry is not self._entries[folder] or fields != self._traits.fields.get(folder):
                skill = self._skill(folder, entry, traits)
            skills[folder] = skill
        self._entries, self._traits, self._skills = entries, traits, skills
        listing = Listing(sorted(skills.values(), key=_name), diagnostics)
        if (listing.skills, listing.diagnostics) != (self.listing.skills, self.listing.diagnostics):
            self._library.replace({skill.key: skill for skill in listing if isinstance(skill, StoredSkill)})
            self.listing = listing

    def _skill(self, folder: str, entry: ParsedFile, traits: Traits) -> Skill:
        fields: dict[str, Any] = {
            "name": entry.name,
            "description": entry.description,
            "front_matter": entry.front_matter,
            **traits.fields.get(folder, {}),
        }
        if "shared_root" in fields:
            fields["neighbours"] = traits.neighbours[fields["shared_root"]]
        if entry.instructions is not None:
            fields.setdefault("has_script_files", False)
            return Skill(instructions=entry.instructions, path=Path(folder), **fields)
        return StoredSkill.of(fields, self._library, folder, self._looks[folder].skill_file or "", entry.key)

    def _save(self, changes: int) -> None:
        self._unsaved += changes
        is_stored = self._keep and len(self._entries) > _STORED_ABOVE
        if is_stored and self._unsaved > _SAVE_AT_SHARE * len(self._entries):
            save_entries(self._library.cache, self._root, self._looks, self._entries)
            self._unsaved = 0


def _locate(root: Path) -> tuple[str, str | None]:
    """Return the real folder to start from, and the one skill file to read if `root` is a file."""
    if not os.path.isfile(root):
        return os.path.realpath(root), None
    file = os.path.realpath(root)
    if os.path.basename(file).lower() != "skill.md":
        file = os.path.join(os.path.realpath(root.parent), root.name)
    return os.path.dirname(file), file


def _diagnostic(note: Note) -> Diagnostic:
    level, message, fix, path, line = note
    return Diagnostic("error" if level == "error" else "warning", message, fix, Path(path), line)
