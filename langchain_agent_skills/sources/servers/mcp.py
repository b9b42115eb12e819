"""Skills from an MCP server, through the Skills extension or the older `skill://index.json`."""

import asyncio
import base64
import contextlib
import itertools
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill import Listing
from langchain_agent_skills.sources.fetched import (
    MAX_BYTES,
    MAX_FILES,
    VersionCache,
    check_limits,
    fingerprint,
    import_extra,
)
from langchain_agent_skills.sources.redaction import public_url
from langchain_agent_skills.sources.servers.entry import IndexItem, RemoteFile, ServerListing, ServerSkill, read_index
from langchain_agent_skills.sources.servers.server import MismatchError, ServerSource, digest_of

if TYPE_CHECKING:
    from mcp import Client
    from mcp.extensions.skills.types import Skill as ExtensionEntry

_INDEX = "skill://index.json"
_MAX_PAGES = 100
# Hosts must take a 16 MiB file, which escaping in JSON can make six times as long. The SDK's default is 1 MiB.
_MAX_EVENT_BYTES = 128 * 2**20
_unlabelled = itertools.count(1)


class MCPSource(ServerSource):
    """The skills of an MCP server. Their scripts always pause for approval. It needs the `mcp` extra.

    Args:
        server: A URL, `StdioServerParameters`, an `MCPServer`, or a function that returns a new transport.
        label: The server's name to the model and the approver, and in conversations' records of what they
            loaded. What the server calls itself is never used.
        headers: Sent to a URL.
        uris: The `SKILL.md` URIs of skills that the server has but does not list.
        refresh: The seconds between checks of the listing.
        timeout: The most seconds that a listing or a fetch may take.

    Raises:
        ConfigurationError: The `mcp` extra is missing.

    Example:
        ```python
        toolkit = SkillToolkit(MCPSource("https://example.com/mcp", label="docs"))
        ```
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
        self._server = server
        self._headers = dict(headers or {})
        self._uris = [uris] if isinstance(uris, str) else list(uris)
        url = ""
        identity: object = None
        if isinstance(server, str):
            url = server
            identity = (url, self._headers)
            label = label or public_url(url)
        elif isinstance(server, sdk.StdioServerParameters):
            identity = (server.model_dump(), os.getcwd())
            label = label or f"{Path(server.command).name}-{fingerprint(server.args)[:6]}"  # many are `npx` or `uvx`
        label = label or f"#{next(_unlabelled)}"
        self._is_recognisable = identity is not None
        versions = VersionCache(f"mcp-{label}", label, identity, self._uris)
        origin = f"MCP server {label}"
        super().__init__(origin, versions, refresh=refresh, timeout=timeout, url=url, options=self._headers)

    def _restore(self) -> Listing | None:
        # Two server objects cannot be told apart in a later process, so neither may inherit a listing.
        return super()._restore() if self._is_recognisable else None

    def _list(self) -> ServerListing:
        return asyncio.run(self._list_either_way())

    def _download(self, entry: ServerSkill, files: Sequence[RemoteFile]) -> list[bytes]:
        async def read_all() -> list[bytes]:
            async with self._connect() as client:
                return [await _read(client, file.url) for file in files]

        contents = asyncio.run(read_all())
        for file, content in zip(files, contents, strict=True):
            if entry.front_matter and file.url == entry.url:
                _verify_front_matter(entry, file, content)
        return contents

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator["Client"]:
        """Open a connection for one job, since no event loop here is sure to outlive it."""
        import httpx2
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client
        from mcp.extensions.skills.client import SkillsClientExtension

        async with asyncio.timeout(self._timeout), contextlib.AsyncExitStack() as stack:
            server = self._server() if callable(self._server) else self._server
            if self._url:
                http = await stack.enter_async_context(httpx2.AsyncClient(headers=self._headers, timeout=None))
                server = streamable_http_client(self._url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES)
            yield await stack.enter_async_context(Client(server, extensions=[SkillsClientExtension()], cache=None))

    async def _list_either_way(self) -> ServerListing:
        from mcp import MCPError
        from mcp.extensions.skills.types import EXTENSION_ID
        from mcp.types import METHOD_NOT_FOUND

        async with self._connect() as client:
            if EXTENSION_ID in (client.server_capabilities.extensions or {}):
                try:
                    return await self._list_by_extension(client)
                except MCPError as error:
                    if error.code != METHOD_NOT_FOUND:  # servers of the older draft advertise the extension too
                        raise
            try:
                index = await _read(client, _INDEX)
            except MCPError as error:
                message = f"It does not advertise or answer `skills/list`, and reading {_INDEX} failed: {error}"
                raise SourceError(message) from None
            return await self._list_by_index(client, index)

    async def _list_by_extension(self, client: "Client") -> ServerListing:
        from mcp import MCPError
        from mcp.extensions.skills.client import SkillsClientExtension
        from mcp.types import INVALID_PARAMS

        extension = client.extension(SkillsClientExtension)
        listing = ServerListing()
        found = {skill.uri: skill for skill in (await extension.list_skills()).skills}
        for uri in sorted(set(self._uris) - found.keys()):
            try:
                found[uri] = (await extension.get_skill(uri)).skill
            except MCPError as error:
                if error.code != INVALID_PARAMS:
                    raise
                listing.problems.append(f"{self.origin} has no skill at {uri}.")
        for uri in sorted(found):
            try:
                listing.entries.append(_entry_of(found[uri]))
            except (SourceError, ValueError) as error:
                listing.problems.append(self._skipped(uri, self._explain(error)))
        return listing

    async def _list_by_index(self, client: "Client", index: bytes) -> ServerListing:
        from mcp import MCPError

        listing = ServerListing()

        def skip(name: str, reason: str) -> None:
            listing.problems.append(self._skipped(name, reason))

        items = read_index(index, skip, needs_schema=False)
        # A file belongs to the innermost skill whose folder holds it.
        folders = {item.url.removesuffix("SKILL.md") for item in items if item.url.endswith("/SKILL.md")}
        unclaimed = await _resource_uris(client)
        files_in: dict[str, list[str]] = {}
        for folder in sorted(folders, key=len, reverse=True):
            files_in[f"{folder}SKILL.md"] = sorted(uri for uri in unclaimed if uri.startswith(folder))
            unclaimed.difference_update(files_in[f"{folder}SKILL.md"])
        for item in items:
            try:
                listing.entries.append(await _entry_from_index(client, item, files_in.get(item.url, [])))
            except (MCPError, SourceError) as error:
                skip(item.url, self._explain(error))
        return listing


def _entry_of(skill: "ExtensionEntry") -> ServerSkill:
    if skill.resources == "dynamic":
        raise SourceError("It is dynamic, so its files cannot be verified.")
    check_limits(len(skill.resources), sum(file.size for file in skill.resources), MAX_FILES, MAX_BYTES)
    files = {
        _name_in(skill.uri, file.uri): RemoteFile(url=file.uri, digest=file.digest, size=file.size)
        for file in sorted(skill.resources, key=lambda file: file.uri)
    }
    return ServerSkill(
        url=skill.uri, name=skill.name, description=skill.description, front_matter=skill.frontmatter, files=files
    )


async def _entry_from_index(client: "Client", item: IndexItem, uris: list[str]) -> ServerSkill:
    """Make an entry that vouches for every file. What the index gives no digest for is read now, to get one."""
    size = 0

    async def measured(uri: str) -> RemoteFile:
        nonlocal size
        content = await _read(client, uri)
        size += len(content)
        check_limits(len(uris), size, MAX_FILES, MAX_BYTES)
        return RemoteFile(url=uri, digest=digest_of(content))

    if item.digest is None:
        entry = item.entry(await measured(item.url))
    else:
        entry = item.entry(RemoteFile(url=item.url, digest=item.digest))
    for uri in uris:
        if uri != item.url and not uri.endswith("/"):
            entry.files[_name_in(item.url, uri)] = await measured(uri)
    return entry


def _name_in(skill_uri: str, uri: str) -> str:
    return unquote(uri.removeprefix(skill_uri.removesuffix("SKILL.md")))


async def _resource_uris(client: "Client") -> set[str]:
    """List the server's resources, which is how the older draft's skills show their other files."""
    from mcp import MCPError
    from mcp.types import METHOD_NOT_FOUND

    uris: set[str] = set()
    cursor = None
    for _ in range(_MAX_PAGES):
        try:
            page = await client.list_resources(cursor=cursor)
        except MCPError as error:
            if error.code == METHOD_NOT_FOUND:
                return uris
            raise
        uris.update(str(resource.uri) for resource in page.resources)
        cursor = page.next_cursor
        if cursor is None:
            return uris
    raise SourceError(f"Its list of resources has over {_MAX_PAGES} pages.")


async def _read(client: "Client", uri: str) -> bytes:
    from mcp.types import TextResourceContents

    contents = (await client.read_resource(uri)).contents
    if len(contents) != 1:
        raise SourceError(f"It sent {len(contents)} items for {uri}, not one.")
    if isinstance(contents[0], TextResourceContents):
        return contents[0].text.encode()
    return base64.b64decode(contents[0].blob)


def _verify_front_matter(entry: ServerSkill, file: RemoteFile, content: bytes) -> None:
    """Check that a `SKILL.md` says what the listing said of it, as the extension requires."""
    from mcp.extensions.skills.client import SkillVerificationError, verify_file
    from mcp.extensions.skills.types import Skill, SkillResource

    resource = SkillResource(uri=file.url, digest=file.digest, size=file.size)
    try:
        verify_file(Skill(uri=entry.url, frontmatter=entry.front_matter, resources=[resource]), "SKILL.md", content)
    except SkillVerificationError as error:
        raise MismatchError(str(error)) from None
