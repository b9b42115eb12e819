"""Rights that the application gives to one skill."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from langchain_agent_skills._util.bridge import call_maybe_async
from langchain_agent_skills.errors import ConfigurationError

Secrets = Mapping[str, str] | Callable[[Any], Any]


@dataclass(frozen=True)
class Grant:
    """What a skill's runs may use beyond the sandbox's defaults. Made by `SkillSource.granted`."""

    packages: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    network: bool = False
    """Whether it has the host's whole network."""
    read: tuple[Path, ...] = ()
    npm: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """The hosts that it may reach through the proxy."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    secret_functions: tuple[Callable[[Any], Any], ...] = field(default=(), repr=False)
    home: bool = False

    def __or__(self, other: "Grant") -> "Grant":
        return Grant(
            packages=tuple(dict.fromkeys(self.packages + other.packages)),
            env={**self.env, **other.env},
            network=self.network or other.network,
            read=tuple(dict.fromkeys(self.read + other.read)),
            npm=tuple(dict.fromkeys(self.npm + other.npm)),
            hosts=tuple(dict.fromkeys(self.hosts + other.hosts)),
            secrets={**self.secrets, **other.secrets},
            secret_functions=self.secret_functions + other.secret_functions,
            home=self.home or other.home,
        )

    async def for_caller(self, runtime: Any) -> "Grant":
        """Return this grant with the secrets of the caller that has `runtime`."""
        secrets = dict(self.secrets)
        for function in self.secret_functions:
            secrets |= await call_maybe_async(function, runtime)
        return replace(self, secrets=secrets, secret_functions=())

    def for_commands(self) -> "Grant":
        """Return the part that a model's commands get. Real secrets and the whole network are for bundled scripts."""
        return replace(self, env={}, network=False, secrets=self.secrets if self.hosts else {})

    @property
    def exceeds_commands(self) -> bool:
        """Whether a run with this grant has something that the model's commands must not get hold of."""
        return self.network or bool(self.env)


def make_grant(
    name: str,
    *,
    packages: Iterable[str] = (),
    npm: Iterable[str] = (),
    network: bool | Iterable[str] = False,
    secrets: Secrets | None = None,
    env: Mapping[str, str] | None = None,
    read: Iterable[str | os.PathLike[str]] = (),
    home: bool = False,
) -> Grant:
    """Check the arguments of `SkillSource.granted`, and return the grant for the skill `name`."""
    fixed_secrets = secrets if isinstance(secrets, Mapping) else {}
    unset = [key for key, value in {**(env or {}), **fixed_secrets}.items() if not isinstance(value, str)]
    if unset:
        raise ConfigurationError(f"granted({name!r}) needs text as the value of {', '.join(unset)}. Is it set?")
    return Grant(
        packages=_several(packages),
        npm=_several(npm),
        network=network is True,
        hosts=() if isinstance(network, bool) else _several(network),
        secrets=dict(fixed_secrets),
        secret_functions=(secrets,) if callable(secrets) else (),
        env=dict(env or {}),
        read=tuple(Path(path).expanduser().absolute() for path in _several(read)),
        home=home,
    )


def _several(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str | os.PathLike) else tuple(given)
