"""The packages that a run is to have, and how it then finds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Wanted:
    """The packages that a run is to have, as checked requirements."""

    python: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Installed:
    """How a run finds its packages. The folders are named as the run knows them."""

    bin: tuple[str, ...] = ()
    """Folders that go at the front of `PATH`."""
    python: str | None = None
    """The interpreter to use in place of the machine's."""
    python_path: tuple[str, ...] = ()
    node_path: tuple[str, ...] = ()
    node_options: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
