"""The exact packages and programs that a lock file gives one skill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Pins:
    """What a locked skill's runs install, in place of whatever is newest.

    Attributes:
        python_needs: The Python requirements that were resolved.
        python: Every package that they lead to, as `name==version` with any marker, and its files' hashes.
        npm_needs: The npm requirements that were resolved.
        npm: The `packages` of a `package-lock.json` for them, with no address.
        programs: For each program and platform, the SHA-256 of each conda package, by `name=version=build`.
    """

    python_needs: Sequence[str] = ()
    python: Mapping[str, Sequence[str]] = field(default_factory=dict)
    npm_needs: Sequence[str] = ()
    npm: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    programs: Mapping[str, Mapping[str, Mapping[str, str]]] = field(default_factory=dict)
