"""A run that goes on after the runner's call has returned."""

import asyncio
import time
from concurrent.futures import Future
from dataclasses import dataclass

from langchain_agent_skills.sandbox import Process
from langchain_agent_skills.skill import RunResult

_SECONDS_BETWEEN_LOOKS = 0.1
_PAUSE_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class Background:
    """The built-in runners' `BackgroundRun`."""

    process: Process
    backend: str
    ended: "Future[RunResult]"

    async def read(self, seconds: float) -> RunResult:
        """Return its new output once that pauses, or after `seconds`. A port that opens counts as output."""
        deadline = time.monotonic() + seconds
        seen, seen_at = ("", "", await asyncio.to_thread(self.process.servers.ports)), None
        while not self.ended.done() and time.monotonic() < deadline:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            ports = await asyncio.to_thread(self.process.servers.ports)
            now = (self.process.output("stdout"), self.process.output("stderr"), ports)
            if now != seen:
                seen, seen_at = now, time.monotonic()
            elif seen_at and time.monotonic() - seen_at > _PAUSE_SECONDS:
                break
        if self.ended.done():
            return await asyncio.wrap_future(self.ended)
        stdout, stderr = await asyncio.to_thread(
            lambda: (self.process.take_output("stdout"), self.process.take_output("stderr"))
        )
        return RunResult(stdout=stdout, stderr=stderr, is_running=True, backend=self.backend)
