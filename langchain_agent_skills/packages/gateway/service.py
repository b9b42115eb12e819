"""The gateway of one run, as a service of the sandbox's proxy."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from langchain_agent_skills._util import Host, call_maybe_async, run_sync
from langchain_agent_skills.packages.gateway.decisions import Decisions, Once, Record
from langchain_agent_skills.packages.gateway.variables import Settings, installer_variables, read_settings
from langchain_agent_skills.packages.package import Registry
from langchain_agent_skills.sandbox import Answer, Route

if TYPE_CHECKING:
    from langchain_agent_skills.packages.gateway.fronts import Fronts

logger = logging.getLogger(__name__)


class Gateway:
    """Serves one run's pip, uv, npm and pnpm from the user's own indexes.

    ```python
    gateway = Gateway(allows, projects=[work])
    process = await sandbox.start(command, Policy(write=(work,), services=(gateway,)))
    await process.wait()
    gateway.record.refused  # such as (("npm", "left-pad"),)
    ```

    The sandbox adds the variables that point the installers at it.

    Args:
        allows: Tells whether a name may be had on its own. It may block or be async. It is asked at most once for a
            name, in its canonical spelling, and about a dependency only when one of that one's extras is wanted.
        projects: Folders of the host in which the run may have lock files. An installer that follows one asks for
            dependencies first, so the gateway looks there for the names to start from. It takes no right from them.
        with_constraints: Whether the installers are given the user's constraints.
    """

    def __init__(
        self,
        allows: Callable[[Registry, str], bool | Awaitable[bool]],
        *,
        projects: Iterable[Path] = (),
        with_constraints: bool = True,
    ) -> None:
        self._allows = allows
        self._with_constraints = with_constraints
        self._projects = tuple(projects)
        self._decisions = Decisions(self._ask)
        self._made = Once()
        self._context = contextvars.copy_context()
        self._loop: asyncio.AbstractEventLoop | None = None
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    @property
    def record(self) -> Record:
        """What it has served, refused and failed to fetch so far."""
        return self._decisions.record()

    def variables(self, route: Route) -> Mapping[str, str]:
        """Return the variables that point the installers at the gateway. They hold none of the user's logins."""
        settings = self._settings()
        return installer_variables(settings if self._with_constraints else replace(settings, constraints=[]), route)

    def stands_at(self, host: Host) -> bool:
        """Tell whether this is the host of an index, or of files that one may list."""
        return self._fronts().stands_at(host)

    def answer(self, url: str, accept: str) -> Answer | None:
        """Answer an installer's request, or return None if no index has such an address."""
        return self._fronts().answer(url, accept)

    def _settings(self) -> Settings:
        return self._made.get("settings", read_settings)

    def _fronts(self) -> "Fronts":
        from langchain_agent_skills.packages.gateway.fronts import Fronts  # now, because most runs install nothing

        return self._made.get("fronts", lambda: Fronts(self._settings(), self._decisions, self._projects))

    def _ask(self, registry: Registry, name: str) -> bool:
        """Call `allows` as its maker would have: on that loop, and with those context variables."""
        call, context = call_maybe_async(self._allows, registry, name), self._context.copy()
        try:
            if self._loop and self._loop.is_running():
                return bool(context.run(asyncio.run_coroutine_threadsafe, call, self._loop).result())
            return bool(context.run(run_sync, call))
        except Exception:
            logger.exception("The %s package %s was refused, because deciding on it failed", registry, name)
            return False
