"""What MCP servers and web sites share: files fetched when needed and always verified, and loaded skills held."""

from __future__ import annotations

import asyncio
import hashlib
import io
import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_agent_skills._util import LRU, is_private
from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill import Diagnostic, Listing, Skill, bundled_files, is_script, read_skill, skill_file_in
from langchain_agent_skills.sources.caller import current_caller_info
from langchain_agent_skills.sources.fetched import (
    BAD_LINK,
    MAX_BYTES,
    MAX_FILES,
    RemoteSource,
    VersionCache,
    safe_parts,
    unpack,
    write_file,
)
from langchain_agent_skills.sources.redaction import public_url
from langchain_agent_skills.sources.servers.entry import (
    RemoteFile,
    ServerListing,
    ServerSkill,
    from_pin,
    pin_prefix,
    to_pin,
)

if TYPE_CHECKING:
    from langgraph.runtime import Runtime

_HELD_LISTINGS = 1024


class MismatchError(SourceError):
    """A server sent something other than what its listing vouched for."""


class ServerSource(RemoteSource):
    """Skills that someone else publishes. Their scripts pause for approval, and what they declare is a request.

    A conversation keeps the version that it loaded, whatever the server lists afterwards, until it loads again.
    """

    def __init__(self, origin: str, versions: VersionCache, **options: Any) -> None:
        super().__init__(origin, **options)
        self._versions = versions
        self._pin_prefix = pin_prefix(origin)
        self._listings: LRU[Listing] = LRU(1)
        self._held_listings: LRU[Listing] = LRU(_HELD_LISTINGS)

    @abstractmethod
    def _list(self) -> ServerListing:
        """Ask the server for its skills, blocking."""

    @abstractmethod
    def _download(self, entry: ServerSkill, files: Sequence[RemoteFile]) -> list[bytes]:
        """Get some of an entry's files, blocking. The caller checks their digests."""

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        """Return what the server lists, with each skill that the conversation has loaded as it was then.

        Raises:
            SourceError: The server has never answered, and the conversation holds none of its skills.
        """
        pins = frozenset(pin for pin in current_caller_info().pins if pin.startswith(self._pin_prefix))
        if not pins:
            return await super().get_skills(runtime)
        listed: Listing | str
        try:
            listed = await super().get_skills(runtime)
        except SourceError as error:
            listed = str(error)
        held = self._held_listings.get((listed, pins))
        if held is None:
            held = self._held_listings.put((listed, pins), await asyncio.to_thread(self._holding, listed, pins))
        return held

    def _holding(self, listed: Listing | str, pins: frozenset[str]) -> Listing:
        """Put the pinned versions in place of those in `listed`, which is a message if the server is down."""
        if isinstance(listed, str):
            listed = Listing((), [Diagnostic("error", listed, "Only loaded skills are listed until it answers.")])
        outdated = pins - {skill.pin for skill in listed}
        if not outdated:
            return listed
        held, diagnostics = [], list(listed.diagnostics)
        for pin in sorted(outdated):
            try:
                held.append(self._held_skill(pin, listed))
            except SourceError as error:
                diagnostics.append(Diagnostic("error", f"Lost a skill of {self.origin}: {error}", "Load it again."))
        held_names = {skill.name for skill in held}
        others = [skill for skill in listed if skill.name not in held_names]
        return Listing(sorted([*held, *others], key=lambda skill: skill.name), diagnostics)

    def _held_skill(self, pin: str, listed: Listing) -> Skill:
        name, entry = from_pin(pin)
        current = listed.by_name.get(name)
        if current is not None and current.files_digest() == entry.version:  # only its URLs are new
            return current.with_changes(pin=pin)
        return self._skill(name, entry, pin)

    def _restore(self) -> Listing | None:
        saved = self._versions.current()
        return self._listing(saved) if saved else None

    def _fetch(self) -> Listing:
        saved = self._list().model_dump_json()
        if saved != self._versions.current():
            with self._versions.staging(self._timeout) as staging:
                self._versions.set_current(saved, staging)
        return self._listing(saved)

    def _listing(self, saved: str) -> Listing:
        return self._listings.get_or_make(saved, lambda: self._parse(ServerListing.model_validate_json(saved)))

    def _parse(self, listed: ServerListing) -> Listing:
        uses = Counter(entry.name for entry in listed.entries)
        skills, problems = [], list(listed.problems)
        for entry in listed.entries:
            # Namesakes all go by their paths: the MCP extension forbids preferring one.
            name = entry.name
            if uses[name] > 1:
                name = public_url(entry.url).partition("://")[2].removesuffix("/SKILL.md") or name
            try:
                skills.append(self._skill(name, entry, to_pin(self.origin, name, entry)))
            except SourceError as error:
                problems.append(self._skipped(name, str(error)))
        diagnostics = [Diagnostic("error", problem, "Tell the server's author.") for problem in problems]
        return Listing(sorted(skills, key=lambda skill: skill.name), diagnostics)

    def _skipped(self, what: str, reason: str) -> str:
        return f"Skipped {what} from {self.origin}: {reason}"

    def _skill(self, name: str, entry: ServerSkill, pin: str) -> Skill:
        files = {"/".join(safe_parts(path)): file for path, file in entry.files.items()}
        public_files = {path: file for path, file in files.items() if not any(map(is_private, path.split("/")))}
        return _ServerSkill(
            name,
            " ".join(entry.description.split()),
            front_matter=_as_text(entry.front_matter),
            path=self._versions.folder() / entry.version / entry.name,
            has_script_files=entry.archive is not None or any(map(is_script, public_files)),
            origin=self.origin,
            needs_approval=True,
            is_foreign=True,
            pin=pin,
            source=self,
            entry=entry,
            files=public_files,
        )

    def _ensure_files(self, entry: ServerSkill, folder: Path, files: Mapping[str, RemoteFile]) -> None:
        """Make sure that `files`, or all that the entry's archive holds, are in `folder`."""
        self._versions.touch(entry.version)
        # Cached bytes are hashed at every use, since an unconfined script could have changed them.
        missing = {name: file for name, file in files.items() if _file_digest(folder / name) != file.digest}
        try:
            if entry.archive is not None:
                self._add_archive(entry, entry.archive, folder)
            elif missing:
                self._add_files(entry, missing, folder)
        except Exception as error:
            what = next(iter(missing), "the archive")
            message = f"Could not get {what} of {entry.name!r} from {self.origin}: {self._explain(error)}"
            if ExceptionGroup("", [error]).subgroup(MismatchError):
                self.expire()
                message += " The skill may have changed: load it again."
            raise SourceError(message) from None

    def _verified(self, entry: ServerSkill, files: Sequence[RemoteFile]) -> list[bytes]:
        contents = self._download(entry, files)
        for file, content in zip(files, contents, strict=True):
            if digest_of(content) != file.digest:
                raise MismatchError("It does not have the digest that was listed.")
        return contents

    def _add_files(self, entry: ServerSkill, files: Mapping[str, RemoteFile], folder: Path) -> None:
        contents = self._verified(entry, list(files.values()))
        with self._versions.staging(self._timeout) as staging:
            for name, content in zip(files, contents, strict=True):
                write_file(staging / "file", io.BytesIO(content))
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / "file").replace(folder / name)

    def _add_archive(self, entry: ServerSkill, archive: RemoteFile, folder: Path) -> None:
        self._versions.doubt(entry.version)
        if self._versions.has(entry.version):
            return
        [content] = self._verified(entry, [archive])
        with self._versions.staging(self._timeout) as staging:
            (staging / "archive").write_bytes(content)
            unpacked = unpack(staging / "archive", entry.name, max_files=MAX_FILES, max_bytes=MAX_BYTES)
            if skill_file_in(unpacked.root) is None:
                raise SourceError("There is no SKILL.md at its root.")
            if BAD_LINK in unpacked.left_out.values():  # the discovery format has clients refuse these
                raise SourceError(f"It holds {BAD_LINK}.")
            unpacked.root = unpacked.root.rename(unpacked.root.with_name(folder.name))
            self._versions.add(entry.version, unpacked, staging)


@dataclass(eq=False, repr=False, kw_only=True)
class _ServerSkill(Skill):
    """A skill that reads nothing that its entry does not vouch for."""

    path: Path
    source: ServerSource
    entry: ServerSkill
    files: Mapping[str, RemoteFile]

    async def read_instructions(self) -> str:
        await self.fetch("SKILL.md")
        return await asyncio.to_thread(self._parse_instructions)

    def _parse_instructions(self) -> str:
        skill, diagnostics = read_skill(skill_file_in(self.path) or self.path / "SKILL.md")
        if skill is None:
            raise SourceError(f"{self.name!r} from {self.origin} cannot be read. {diagnostics[0].message}")
        return skill.instructions

    async def list_files(self) -> list[str]:
        if self.entry.archive is None:
            return sorted(self.files, key=lambda name: (name.count("/"), name))
        await self.fetch()
        return await asyncio.to_thread(bundled_files, self.path)

    def files_digest(self) -> str:
        return self.entry.version

    async def fetch(self, name: str | None = None) -> None:
        wanted = self.files
        if name is not None and self.entry.archive is None:
            if name not in self.files:
                raise SourceError(f"{self.origin} does not list {name!r} as a file of {self.name!r}.")
            wanted = {name: self.files[name]}
        await asyncio.to_thread(self.source._ensure_files, self.entry, self.path, wanted)


def digest_of(content: bytes) -> str:
    """Return the digest of `content`, as listings spell it."""
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _file_digest(path: Path) -> str | None:
    try:
        return digest_of(path.read_bytes())
    except OSError:
        return None


def _as_text(value: Any) -> Any:
    """Return front matter with every value as text, which is how a parsed `SKILL.md` holds it."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)
