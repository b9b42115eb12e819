"""Why the proxy did not carry a request."""

from typing import TypeVar

from langchain_agent_skills._util import Host
from langchain_agent_skills.sandbox.events import Cause, ReplyChanged, RequestRefused

_MOST_KEPT = 20
T = TypeVar("T")


class Refusal(Exception):
    """The answer that the run gets instead of a server's. `refused` is a host that it may not reach.

    The details are always our own, because the errors of libraries can quote a header that holds a secret.
    """

    def __init__(self, status: int, cause: Cause, refused: Host | None = None, **details: object) -> None:
        super().__init__(cause)
        self.status = status
        self.event = RequestRefused(cause, details)
        self.host = refused


class NotListed(Refusal):
    """The policy does not list the host."""

    def __init__(self, host: Host) -> None:
        super().__init__(403, "not_listed", host, host=host.entry)


class Refusals:
    """What one run was refused. Many clients hide the proxy's answer, so the run's result repeats it."""

    def __init__(self) -> None:
        self.hosts: tuple[str, ...] = ()
        self.requests: tuple[RequestRefused, ...] = ()
        self.replies: tuple[ReplyChanged, ...] = ()

    def add(self, refusal: Refusal) -> None:
        """Keep the host and, unless the host says it all, the cause."""
        if refusal.host:
            self.hosts = _with(self.hosts, refusal.host.entry)
        if not isinstance(refusal, NotListed):
            self.requests = _with(self.requests, refusal.event)

    def add_changed_reply(self, host: Host) -> None:
        """Keep that the run did not get a reply of `host` as it was sent."""
        self.replies = _with(self.replies, ReplyChanged(host.entry))

    def withdraw(self, host: Host) -> None:
        """Forget a host that turned out to be the run's own server, which had not started yet."""
        self.hosts = tuple(entry for entry in self.hosts if entry != host.entry)


def _with(kept: tuple[T, ...], new: T) -> tuple[T, ...]:
    if new in kept or len(kept) == _MOST_KEPT:
        return kept
    return (*kept, new)
