"""Downloads: watching the progress, size and time of any, and getting one file over HTTP."""

import base64
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.base import logger
from langchain_agent_skills.sources.fetched.unpacking import check_limits
from langchain_agent_skills.sources.redaction import public_url

Report = Callable[[int, int | None], None]
_QUIET_SECONDS = 0.5
_LOG_SECONDS = 5.0


@contextlib.contextmanager
def transfer(origin: str, *, timeout: float, max_bytes: int, show: bool) -> Iterator[Report]:
    """Watch one download.

    Args:
        origin: What is being fetched, for the log and the progress bar.
        timeout: The most seconds that it may take.
        max_bytes: The most bytes that it may have.
        show: Whether a terminal or notebook gets a progress bar.

    Yields:
        `report(bytes so far, total or None)`, which raises once a limit is passed.
    """
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("Fetching {task.description}", markup=False), BarColumn(), DownloadColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    shows_bar = show and (console.is_terminal or console.is_jupyter)
    task = bar.add_task(origin, total=None)
    started = logged = time.monotonic()
    logger.info("Fetching %s.", origin)

    def report(done: int, total: int | None) -> None:
        nonlocal logged
        now = time.monotonic()
        check_limits(0, max(done, total or 0), 0, max_bytes)
        if now - started > timeout:
            raise TimeoutError
        bar.update(task, completed=done, total=total)
        if shows_bar and now - started > _QUIET_SECONDS:
            bar.start()
        if now - logged > _LOG_SECONDS:
            logged = now
            logger.info("Fetching %s: %s bytes so far.", origin, f"{done:,}")

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()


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
