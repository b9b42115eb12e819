"""Skills that a web site publishes at `/.well-known/agent-skills/index.json`."""

from collections.abc import Mapping, Sequence
from urllib.parse import urljoin, urlsplit

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill import MAX_SKILL_FILE_BYTES
from langchain_agent_skills.sources.fetched import MAX_BYTES, Download, VersionCache, download
from langchain_agent_skills.sources.redaction import public_url
from langchain_agent_skills.sources.servers.entry import RemoteFile, ServerListing, ServerSkill, read_index
from langchain_agent_skills.sources.servers.server import ServerSource

_FOLDER = "/.well-known/agent-skills"
_MAX_INDEX_BYTES = 64 * 2**20


class WellKnownSource(ServerSource):
    """The skills in a web site's discovery index. Their scripts always pause for approval.

    Listing fetches only the index. A skill is fetched when it is first used, and must match its digest.

    Args:
        url: The site, as in `https://example.com`, or the URL of its index.
        headers: Sent to the site itself, and never to another host that it points to.
        refresh: The seconds between checks of the index.
        timeout: The most seconds that a download may take.

    Raises:
        ConfigurationError: `url` is not an HTTP or HTTPS URL.

    Example:
        ```python
        toolkit = SkillToolkit(WellKnownSource("https://example.com"))
        ```
    """

    def __init__(
        self, url: str, *, headers: Mapping[str, str] | None = None, refresh: float = 300, timeout: float = 60
    ) -> None:
        index = _index_url(url)
        self._headers = dict(headers or {})
        origin = public_url(index).removesuffix(f"{_FOLDER}/index.json")
        versions = VersionCache("site", index, self._headers)
        super().__init__(origin, versions, refresh=refresh, timeout=timeout, url=index, options=self._headers)

    def _list(self) -> ServerListing:
        listing = ServerListing()

        def skip(name: str, reason: str) -> None:
            listing.problems.append(self._skipped(name, reason))

        index = self._get(self._url, _MAX_INDEX_BYTES)
        for item in read_index(index.content, skip, needs_schema=True):
            if item.digest is None:
                skip(repr(item.name), "It has no digest, so it cannot be verified.")
                continue
            try:
                # An entry goes into conversations' state, so it must not inherit the site's password.
                url = urljoin(public_url(index.url), item.url)
            except ValueError:
                skip(repr(item.name), "Its URL is malformed.")
                continue
            listing.entries.append(item.entry(RemoteFile(url=url, digest=item.digest)))
        return listing

    def _download(self, entry: ServerSkill, files: Sequence[RemoteFile]) -> list[bytes]:
        max_bytes = MAX_BYTES if entry.archive else MAX_SKILL_FILE_BYTES
        return [self._get(file.url, max_bytes).content for file in files]

    def _get(self, url: str, max_bytes: int) -> Download:
        return download(url, site=self._url, headers=self._headers, timeout=self._timeout, max_bytes=max_bytes)


def _index_url(url: str) -> str:
    if "://" not in url:
        url = f"https://{url}"
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise ConfigurationError(f"WellKnownSource takes a site's HTTP or HTTPS URL, not {public_url(url)!r}.")
    path = parts.path.rstrip("/")
    if not path.endswith(".json"):
        path = f"{path.partition('/.well-known')[0]}{_FOLDER}/index.json"
    return parts._replace(path=path, fragment="").geturl()
