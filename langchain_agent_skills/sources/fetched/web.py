"""Getting one file over HTTP."""

import base64
from collections.abc import Mapping
from typing import NamedTuple

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.fetched.transfer import transfer
from langchain_agent_skills.sources.remote import public_url


class Download(NamedTuple):
    """A file's bytes, and its URL after any redirects."""

    content: bytes
    url: str


def download(url: str, *, site: str, headers: Mapping[str, str], timeout: float, max_bytes: int) -> Download:
    """Get `url`, blocking.

    Args:
        url: The file, which may have been named by the site.
        site: The URL that the application gave. If it is HTTPS, so must every request be.
        headers: Like a password in `site`, these go only to the site's own scheme, host and port.
        timeout: The most seconds for the whole download.
        max_bytes: The most bytes to take.

    Raises:
        SourceError: The server refused, or a limit was passed.
    """
    import httpx

    home = httpx.URL(site)
    if home.userinfo:
        password = base64.b64encode(f"{home.username}:{home.password}".encode()).decode()
        headers = {"Authorization": f"Basic {password}", **headers}

    def prepare(request: httpx.Request) -> None:
        if home.scheme == "https" and request.url.scheme != "https":
            raise SourceError(f"It leads to {public_url(str(request.url))}, which is not HTTPS.")
        if (request.url.scheme, request.url.netloc) == (home.scheme, home.netloc):
            request.headers.update(headers)
            return
        for name in headers:
            request.headers.pop(name, None)

    with (
        httpx.Client(follow_redirects=True, timeout=timeout, event_hooks={"request": [prepare]}) as client,
        client.stream("GET", url) as response,
        transfer(public_url(url), timeout=timeout, max_bytes=max_bytes, show=False) as report,
    ):
        if not response.is_success:
            raise SourceError(f"{public_url(url)} answered {response.status_code} {response.reason_phrase}.")
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            report(len(content), None)
        return Download(bytes(content), str(response.url))
