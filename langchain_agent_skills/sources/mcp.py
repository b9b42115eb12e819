"""Skills from a server that has the MCP Skills extension. A file is fetched when needed, and always verified."""

import asyncio
import contextlib
import hashlib
import io
import itertools
import json
import os
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills.errors import SkillError, SourceError
from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.files import is_private
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.parsing import read_skill
from langchain_agent_skills.sources.remote import RemoteSource, import_extra, public_url
from langchain_agent_skills.sources.unpack import MAX_BYTES, MAX_FILES, check_limits, safe_parts, write_file
from langchain_agent_skills.sources.version_cache import VersionCache, fingerprint

if TYPE_CHECKING:
    from mcp.extensions.skills.client import SkillsClient
    from mcp.extensions.skills.types import Skill as Entry
    from mcp.extensions.skills.types import SkillResource

# Hosts must take a 16 MiB file, which escaping in JSON can make six times as long. The SDK's default is 1 MiB.
_MAX_EVENT_BYTES = 128 * 2**20
_unlabelled = itertools.count(1)


class MCPSource(RemoteSource):
    """The skills that `server` lists, and those at `uris`. Their scripts always pause for approval.

    `server` is a URL, `StdioServerParameters`, an `MCPServer`, or a function that returns a new transport.
    `label` is the server's name to the model and the approver; what the server calls itself is never used.
    """

    def __init__(
        self,
        server: Any,
        *,
        label: str | None = None,
        headers: Mapping[str, str] | None = None,
        uris: Sequence[str] = (),
        refresh: float = 60,
        timeout: float = 60,
    ) -> None:
        sdk = import_extra("mcp", "mcp")
        url = server if isinstance(server, str) else ""
        self._server, self._headers = server, dict(headers or {})
        self._uris = [uris] if isinstance(uris, str) else list(uris)
        identity: object = None
        if url:
            identity, label = (url, self._headers), label or public_url(url)
        elif isinstance(server, sdk.StdioServerParameters):
            identity = server.model_dump(), os.getcwd()
            label = label or f"{Path(server.command).name}-{fingerprint(server.args)[:6]}"  # many are `npx` or `uvx`
        label = label or f"#{next(_unlabelled)}"
        origin = f"MCP server {label}"
        super().__init__(origin, refresh=refresh, timeout=timeout, url=url, options=self._headers)
        # Two server objects cannot be told apart in a later process, so neither may inherit a listing.
        self._is_recognisable = identity is not None
        self._versions = VersionCache(f"mcp-{label}", label, identity, self._uris)
        self._listings: LRU[Listing] = LRU(1)

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator["SkillsClient"]:
        """A connection for one job, since no event loop here is sure to outlive it."""
        import httpx2
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client
        from mcp.extensions.skills.client import SkillsClientExtension

        async with asyncio.timeout(self._timeout), contextlib.AsyncExitStack() as stack:
            server = self._server() if callable(self._server) else self._server
            if self._url:
                http = await stack.enter_async_context(httpx2.AsyncClient(headers=self._headers, timeout=None))
                server = streamable_http_client(self._url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES)
            client = await stack.enter_async_context(Client(server, extensions=[SkillsClientExtension()], cache=None))
            yield client.extension(SkillsClientExtension)

    def _restore(self) -> Listing | None:
        saved = self._versions.current() if self._is_recognisable else None
        return self._listing(saved) if saved else None

    def _fetch(self) -> Listing:
        saved = asyncio.run(self._list())
        if saved != self._versions.current():
            with self._versions.staging(self._timeout) as staging:
                self._versions.set_current(saved, staging)
        return self._listing(saved)

    async def _list(self) -> str:
        from mcp import MCPError
        from mcp.types import INVALID_PARAMS

        async with self._connect() as client:
            entries = {entry.uri: entry for entry in (await client.list_skills()).skills}
            for uri in set(self._uris) - entries.keys():
                try:
                    entries[uri] = (await client.get_skill(uri)).skill
                except MCPError as error:
                    if error.code != INVALID_PARAMS:
                        raise
        return json.dumps([entries[uri].model_dump(mode="json", exclude={"meta"}) for uri in sorted(entries)])

    def _listing(self, saved: str) -> Listing:
        return self._listings.get_or_make(saved, lambda: self._parse(saved))

    def _parse(self, saved: str) -> Listing:
        from mcp.extensions.skills.types import Skill as Entry

        entries = [Entry.model_validate(entry) for entry in json.loads(saved)]
        uses = Counter(entry.name for entry in entries)
        skills, diagnostics = [], []
        for uri in sorted(set(self._uris) - {entry.uri for entry in entries}):
            diagnostics.append(Diagnostic("error", f"{self.origin} has no skill at {uri}.", "Check the URI."))
        for entry in entries:
            # Namesakes all go by their paths: the extension forbids preferring one.
            name = entry.name if uses[entry.name] == 1 else entry.uri.removeprefix("skill://").rpartition("/")[0]
            try:
                skills.append(self._skill(entry, name))
            except SkillError as error:
                message = f"Skipped {entry.uri} from {self.origin}: {error}"
                diagnostics.append(Diagnostic("error", message, "Tell the server's author."))
        return Listing(skills, diagnostics)

    def _skill(self, entry: "Entry", name: str) -> Skill:
        if entry.resources == "dynamic":
            raise SourceError("It is dynamic, so its files cannot be verified.")
        check_limits(len(entry.resources), sum(file.size for file in entry.resources), MAX_FILES, MAX_BYTES)
        root = entry.uri.removesuffix("SKILL.md")
        files = {"/".join(safe_parts(unquote(file.uri.removeprefix(root)))): file for file in entry.resources}
        version = fingerprint(entry.uri, entry.frontmatter, sorted((file.uri, file.digest) for file in entry.resources))
        return _LazySkill(
            name,
            " ".join(entry.description.split()),
            front_matter=_as_text(entry.frontmatter),
            path=self._versions.path / version / entry.name,
            has_files=len(files) > 1,
            origin=self.origin,
            needs_approval=True,
            source=self,
            entry=entry,
            files={name: file for name, file in files.items() if not any(map(is_private, name.split("/")))},
        )

    def _fetch_files(self, entry: "Entry", folder: Path, files: Mapping[str, "SkillResource"]) -> None:
        from mcp.extensions.skills.client import SkillVerificationError

        async def read(names: list[str]) -> list[bytes]:
            async with self._connect() as client:
                return [(await client.read_file(entry, files[name].uri)).content for name in names]

        self._versions.has(folder.parent.name)
        if not (missing := [name for name, file in files.items() if not _matches(folder / name, file.digest)]):
            return
        try:
            contents = asyncio.run(read(missing))
            with self._versions.staging(self._timeout) as staging:
                for name, content in zip(missing, contents, strict=True):
                    write_file(staging / "file", io.BytesIO(content))
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (staging / "file").replace(folder / name)
        except Exception as error:
            message = f"Could not get {missing[0]} of {entry.name!r} from {self.origin}: {self._explain(error)}"
            if ExceptionGroup("", [error]).subgroup(SkillVerificationError):
                self.expire()
                message += " The skill may have changed: load it again."
            raise SourceError(message) from None


@dataclass(eq=False, repr=False, kw_only=True)
class _LazySkill(Skill):
    """Holds the entry that it was listed with, and reads nothing that the entry does not vouch for."""

    path: Path
    source: MCPSource
    entry: "Entry"
    files: Mapping[str, "SkillResource"]

    async def read_instructions(self) -> str:
        await self.fetch("SKILL.md")
        skill, diagnostics = await asyncio.to_thread(read_skill, self.path / "SKILL.md")
        if skill is None:
            raise SourceError(f"{self.name!r} from {self.origin} cannot be read. {diagnostics[0].message}")
        return skill.instructions

    async def list_files(self) -> list[str]:
        return sorted(self.files, key=lambda name: (name.count("/"), name))

    def files_digest(self) -> str:
        return self.path.parent.name  # a hash of the entry, which lists every file's digest

    async def fetch(self, name: str | None = None) -> None:
        if name is not None and name not in self.files:
            raise SourceError(f"{self.origin} does not list {name!r} as a file of {self.name!r}.")
        wanted = self.files if name is None else {name: self.files[name]}
        await asyncio.to_thread(self.source._fetch_files, self.entry, self.path, wanted)


def _matches(path: Path, digest: str) -> bool:
    """Cached bytes are hashed at every use, since an unconfined script could have changed them."""
    try:
        with path.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}" == digest
    except OSError:
        return False


def _as_text(value: Any) -> Any:
    """Front matter holds text, wherever it came from."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)
