"""Why the proxy did not carry a request."""

from langchain_agent_skills._util import Host

_MOST_KEPT = 20


class Refusal(Exception):
    """The answer that the run gets instead of a server's.

    The text is always our own, because the errors of libraries can quote a header that holds a secret.
    """

    def __init__(self, status: int, text: str, host: Host | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.text = text
        self.host = host
        """The host that the run may not reach, if that is the cause."""


class NotListed(Refusal):
    """The grant does not list the host."""

    def __init__(self, host: Host) -> None:
        super().__init__(403, f"The sandbox does not allow this run to reach {host.entry}.", host)


class Refusals:
    """What one run was refused. Many clients hide the proxy's answer, so the run's result repeats it."""

    def __init__(self) -> None:
        self.hosts: tuple[str, ...] = ()
        self.notes: tuple[str, ...] = ()

    def add(self, refusal: Refusal) -> None:
        """Keep the host and, unless the host says it all, the text."""
        if refusal.host:
            self.hosts = _with(self.hosts, refusal.host.entry)
        if not isinstance(refusal, NotListed):
            self.notes = _with(self.notes, refusal.text)

    def withdraw(self, host: Host) -> None:
        """Forget a host that turned out to be the run's own server, which had not started yet."""
        self.hosts = tuple(entry for entry in self.hosts if entry != host.entry)


def _with(kept: tuple[str, ...], text: str) -> tuple[str, ...]:
    if text in kept or len(kept) == _MOST_KEPT:
        return kept
    return (*kept, text)
