"""Watching a download: its progress, its size and its time."""

import contextlib
import time
from collections.abc import Callable, Iterator

from langchain_agent_skills.sources.base import logger
from langchain_agent_skills.sources.fetched.unpack import check_limits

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
