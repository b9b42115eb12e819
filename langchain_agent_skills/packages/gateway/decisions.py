"""Which names one run may have, and the record of what became of them."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from langchain_agent_skills.packages.package import Registry

T = TypeVar("T")
Name = tuple[Registry, str]
Cause = Literal["not_found", "unreachable", "untrusted", "login", "status", "damaged", "too_large", "configuration"]


@dataclass(frozen=True)
class Failure:
    """An allowed package that the index did not give."""

    registry: Registry
    name: str
    cause: Cause
    host: str = ""
    """The server that failed, without any login."""
    status: int | None = None


@dataclass(frozen=True)
class Record:
    """What a gateway did, each in the order in which it first happened."""

    served: tuple[Name, ...] = ()
    refused: tuple[Name, ...] = ()
    failed: tuple[Failure, ...] = ()


class Refused(Exception):
    """The run may not have this name."""


class Unavailable(Exception):
    """An index did not give something. It has no text, since the errors of libraries can quote a login."""

    def __init__(self, cause: Cause, host: str = "", status: int | None = None) -> None:
        self.cause, self.host, self.status = cause, host, status


class Once:
    """Works out each key's value once. Threads that want it meanwhile wait, and share its outcome."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, Future[Any]] = {}

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        mine: Future[T] = Future()
        outcome: Future[T] = self._outcomes.setdefault(key, mine)
        if outcome is mine:
            try:
                mine.set_result(work())
            except BaseException as error:
                mine.set_exception(error)
        return outcome.result()


class Decisions:
    """One run's answers from `allows`, and its record."""

    def __init__(self, allows: Callable[[Registry, str], bool]) -> None:
        self._allows = allows
        self._answers = Once()
        self._lock = threading.Lock()
        self._served: dict[Name, None] = {}
        self._refused: dict[Name, None] = {}
        self._failed: dict[Failure, None] = {}

    def allows(self, registry: Registry, name: str) -> bool:
        """Tell whether a name may be had on its own."""
        return self._answers.get((registry, name), lambda: self._allows(registry, name))

    def serve(self, registry: Registry, name: str) -> None:
        with self._lock:
            self._served[registry, name] = None

    def refuse(self, registry: Registry, name: str) -> None:
        with self._lock:
            self._refused[registry, name] = None

    def fail(self, registry: Registry, name: str, error: Unavailable) -> None:
        with self._lock:
            self._failed[Failure(registry, name, error.cause, error.host, error.status)] = None

    def record(self) -> Record:
        with self._lock:
            # One index may lack what another has, and a refused name may later turn out to be a dependency.
            refused = [name for name in self._refused if name not in self._served]
            failed = [
                failure
                for failure in self._failed
                if failure.cause != "not_found" or (failure.registry, failure.name) not in self._served
            ]
            return Record(tuple(self._served), tuple(refused), tuple(failed))
