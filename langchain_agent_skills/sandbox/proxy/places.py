"""Shares out the connections that all runs together may hold, since each uses the application's own open files."""

import asyncio
import sys
from collections import Counter

_FILES_FOR_A_CONNECTION = 2  # to the run, and to the server


class Places:
    """The places for connections in one process. Only the proxy's loop uses it.

    Connections get half of the files that the process may open. An owner gets another place only while it holds fewer
    than are free, so it leaves as many to the others as it takes.
    """

    def __init__(self) -> None:
        self._held: Counter[str | None] = Counter()
        self._freed = asyncio.Event()

    async def take(self, owner: str | None, deadline: float) -> bool:
        """Take a place, and tell whether there was one by `deadline`, which is a time of the loop."""
        try:
            async with asyncio.timeout_at(deadline):
                while self._held[owner] >= _capacity() - self._held.total():
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            return False
        self._held[owner] += 1
        return True

    def give_back(self, owner: str | None) -> None:
        """Free a place that `owner` took."""
        self._held -= Counter([owner])
        self._freed.set()


def _capacity() -> int:
    if sys.platform == "win32":
        return 256  # `select` takes 512 sockets there
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # the application may change it at any time
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return limit // 2 // _FILES_FOR_A_CONNECTION
