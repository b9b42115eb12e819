"""The sandbox's interface."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend can do. The defaults promise nothing."""

    host_lists: bool = False
    """Whether it can hold a process to a list of hosts."""
    has_module: Callable[[str], bool] = lambda name: False
    """Tells whether its processes can import a top-level Python module with nothing installed for them."""
