"""Rights that the application gives to one skill."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Grant:
    """What a skill's scripts may use beyond the sandbox's defaults. Made by `SkillSource.granted`."""

    packages: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    network: bool = False
    read: tuple[Path, ...] = ()

    def __or__(self, other: "Grant") -> "Grant":
        return Grant(
            packages=tuple(dict.fromkeys(self.packages + other.packages)),
            env={**self.env, **other.env},
            network=self.network or other.network,
            read=tuple(dict.fromkeys(self.read + other.read)),
        )
