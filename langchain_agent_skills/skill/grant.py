"""Rights that the application gives to one skill."""

import hashlib
import json
import logging
import os
import re
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from langchain_agent_skills._util import call_maybe_async, is_listed, parse_entry
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.skill.credentials import could_be_key, parts_of

Secrets = Mapping[str, str | SecretStr] | Callable[[Any], Any]
"""Variable names and their values, or a function, sync or async, from LangGraph's `Runtime` to those."""
PROGRAM_NAME = re.compile(r"(?ai)[a-z0-9][\w.+-]{0,63}(?<!\.conda)(?<!\.bz2)(==?[0-9][0-9.]{0,15})?")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SecretFunction:
    """A function that gives each caller's secrets, and the hosts that were granted with it."""

    function: Callable[[Any], Any]
    hosts: tuple[str, ...] | None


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
    secret_functions: tuple[SecretFunction, ...] = field(default=(), repr=False)
    secret_hosts: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """The hosts that were granted with each secret. `hosts_for` has the rule for the others."""
    home: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)
    """Plain values, which commands and the model see too."""
    programs: tuple[str, ...] = ()
    """System programs, which are fetched if the machine lacks them."""
    tools: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The application's LangChain tools that its own scripts may call, by name."""
    keys_differ_by_caller: bool = False
    """Whether `env` or `secrets` came from a function, or with a `when`."""
    scripts_keys_digest: str = field(default="", repr=False)
    """In a command's grant, the `keys_digest` of the skill's scripts."""

    def __or__(self, other: "Grant") -> "Grant":
        both = replace(
            self,
            packages=_joined(self.packages, other.packages),
            env={**self.env, **other.env},
            network=self.network or other.network,
            read=_joined(self.read, other.read),
            npm=_joined(self.npm, other.npm),
            programs=_joined(self.programs, other.programs),
            hosts=_joined(self.hosts, other.hosts),
            secret_functions=self.secret_functions + other.secret_functions,
            tools={**self.tools, **other.tools},
            home=self.home or other.home,
            settings={**self.settings, **other.settings},
            keys_differ_by_caller=self.keys_differ_by_caller or other.keys_differ_by_caller,
        )
        for name, value in other.secrets.items():
            both = both._with_secret(name, value, other.secret_hosts.get(name))
        return both

    async def for_caller(self, runtime: Any) -> "Grant":
        """Return this grant with the secrets of the caller that has `runtime`.

        Raises:
            SkillError: A secrets function failed, or has no value for this caller.
            ConfigurationError: It returned no mapping, or a secret for some hosts meets the whole network.
        """
        grant = replace(self, secret_functions=())
        for source in self.secret_functions:
            for name, value in (await _ask(source.function, runtime)).items():
                grant = grant._with_secret(name, value, source.hosts)
        if grant.network and grant.proxied_secrets:
            raise ConfigurationError(
                f"{', '.join(grant.proxied_secrets)} is granted for a list of hosts, which cannot be enforced because "
                "the same skill has network=True. Replace network=True with the other hosts that it needs."
            )
        return grant

    def for_commands(self) -> "Grant":
        """Return the part that a model's commands get: no `env`, real secret or tool, and not the whole network."""
        return replace(
            self, env={}, tools={}, network=False, secrets=self.proxied_secrets, scripts_keys_digest=self.keys_digest
        )

    def with_allowed_hosts(self, hosts: Iterable[str]) -> "Grant":
        """Return this grant with more hosts, which a person or a policy allowed and which get no secret.

        Call it after `for_caller` and `for_commands`. A run that holds a credential could send it anywhere,
        so its grant comes back unchanged.

        Raises:
            ValueError: One of `hosts` is not a valid entry.
        """
        if self.holds_credential or self.secret_functions:
            return self
        return replace(
            self,
            hosts=_joined(self.hosts, [str(parse_entry(host)) for host in hosts]),
            secret_hosts={name: self.hosts_for(name) for name in self.secrets},
        )

    def allows_host(self, entry: str) -> bool:
        """Tell whether a run may already reach all that `entry` stands for.

        Raises:
            ValueError: It is not a valid entry.
        """
        return self.network or is_listed(parse_entry(entry), self.hosts)

    def hosts_for(self, secret: str) -> tuple[str, ...]:
        """Return the hosts that get the secret of this name. With none, bundled scripts hold it themselves.

        A secret that was granted in a call with no `network` goes to every host that the application listed.
        """
        if secret in self.secret_hosts:
            return self.secret_hosts[secret]
        return self.hosts

    @property
    def uses_proxy(self) -> bool:
        """Whether a run's network is a list of hosts."""
        return bool(self.hosts) and not self.network

    @property
    def proxied_secrets(self) -> dict[str, str]:
        """The secrets for which a run sees a stand-in."""
        return {name: value for name, value in self.secrets.items() if self.hosts_for(name)}

    @property
    def held_keys(self) -> dict[str, str]:
        """The keys that a run holds itself: all of `env`, and the secrets that have no list of hosts."""
        env = {name: value for name, value in self.env.items() if name not in self.secrets}
        return env | {name: value for name, value in self.secrets.items() if not self.hosts_for(name)}

    @property
    def real_env(self) -> dict[str, str]:
        """The variables that a run gets as they are: `settings` and `held_keys`."""
        settings = {name: value for name, value in self.settings.items() if name not in self.secrets}
        return settings | self.held_keys

    @property
    def masked_values(self) -> tuple[str, ...]:
        """What must not show in a run's output and files: `held_keys`, but for short words and numbers in `env`."""
        keys = [value for name, value in self.held_keys.items() if name in self.secrets or could_be_key(value)]
        return _joined(keys, *map(parts_of, keys))

    @property
    def keys_digest(self) -> str:
        """What is equal for callers who have the same `env` and `secrets`. It is empty if there are none."""
        keys = {**self.env, **self.secrets}
        if self.scripts_keys_digest or not keys:
            return self.scripts_keys_digest
        return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()

    @property
    def holds_credential(self) -> bool:
        """Whether a run holds a key itself. Any variable in `env` counts, whatever its name and value."""
        return bool(self.held_keys)

    @property
    def is_privileged(self) -> bool:
        """Whether a run with this grant has something that the model's commands must not get hold of."""
        return self.network or self.holds_credential or bool(self.tools)

    def _with_secret(self, name: str, value: str, hosts: tuple[str, ...] | None) -> "Grant":
        secret_hosts = dict(self.secret_hosts)
        earlier_hosts = secret_hosts.pop(name, ())
        if self.secrets.get(name) == value and earlier_hosts:
            hosts = _joined(earlier_hosts, hosts or ())
        if hosts is not None:
            secret_hosts[name] = hosts
        return replace(self, secrets={**self.secrets, name: value}, secret_hosts=secret_hosts)


def make_grant(
    name: str,
    *,
    packages: Iterable[str] = (),
    npm: Iterable[str] = (),
    programs: Iterable[str] = (),
    network: bool | Iterable[str] = False,
    secrets: Secrets | None = None,
    env: Mapping[str, str] | None = None,
    read: Iterable[str | os.PathLike[str]] = (),
    home: bool = False,
    settings: Mapping[str, str] | None = None,
    tools: Mapping[str, Any] | None = None,
    is_for_some_callers: bool = False,
) -> Grant:
    """Check the arguments of `SkillSource.granted`, and return the grant for the skill `name`.

    Raises:
        ConfigurationError: A host, a variable or a secret is not valid. The message holds no value.
    """
    call = f"granted({name!r})"
    grant = Grant(
        packages=_several(packages),
        npm=_several(npm),
        programs=_checked_programs(call, programs),
        network=network is True,
        hosts=_checked_hosts(call, network),
        env=_checked_variables(call, env or {}),
        read=tuple(Path(path).expanduser().absolute() for path in _several(read)),
        home=home,
        tools=tools or {},
        settings=_checked_settings(call, settings or {}),
        keys_differ_by_caller=callable(secrets) or (is_for_some_callers and bool(env or secrets)),
    )
    secret_hosts = None
    if grant.network or grant.hosts:
        secret_hosts = grant.hosts
    if callable(secrets):
        return replace(grant, secret_functions=(SecretFunction(secrets, secret_hosts),))
    for variable, value in _checked_secrets(call, secrets or {}).items():
        grant = grant._with_secret(variable, value, secret_hosts)
    return grant


async def _ask(function: Callable[[Any], Any], runtime: Any) -> dict[str, str]:
    try:
        secrets = await call_maybe_async(function, runtime)
    except SkillError:
        raise
    except Exception as error:
        if any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__):
            raise  # it called LangGraph's `interrupt`, perhaps for a login
        # The error's own text may hold a secret, so neither the log nor the model gets it.
        place = traceback.extract_tb(error.__traceback__)[-1]
        logger.error("A secrets function raised %s at %s:%s", type(error).__name__, place.filename, place.lineno)
        raise SkillError(f"Nothing ran: the application's secrets function raised {type(error).__name__}.") from None
    if secrets is None:
        return {}
    if isinstance(secrets, Mapping):
        unset = [str(name) for name, value in secrets.items() if value is None or value == ""]
        if unset:
            raise SkillError(f"Nothing ran: the application has no {', '.join(unset)} for this user.")
    return _checked_secrets("The function given as granted(secrets=...)", secrets)


def _checked_hosts(call: str, network: bool | Iterable[str]) -> tuple[str, ...]:
    if not network or network is True:
        return ()
    if not isinstance(network, Iterable):
        raise ConfigurationError(f"{call} needs True or a list of hosts as network.")
    hosts = []
    for entry in _several(network):
        try:
            if not isinstance(entry, str):
                raise ValueError("it is not text")
            hosts.append(str(parse_entry(entry)))
        except ValueError as error:
            shown = re.sub(r"[^/]*@|(?<=[^/]/)[^/].*|\?.*", "...", str(entry))  # a pasted URL may hold a key
            raise ConfigurationError(
                f"{call} cannot use {shown!r} in network: {error}. Entries look like 'api.example.com', "
                "'*.example.org:8443' or '127.0.0.1:8000'. For every host, pass network=True."
            ) from None
    return _joined(hosts)


def _checked_programs(call: str, programs: Iterable[str]) -> tuple[str, ...]:
    names = _several(programs)
    for name in names:
        if not isinstance(name, str) or not PROGRAM_NAME.fullmatch(name):
            raise ConfigurationError(f"{call} needs programs by name, as in 'ffmpeg' or 'nodejs=20', not {name!r}.")
    return names


def _checked_secrets(call: str, secrets: Any) -> dict[str, str]:
    checked = _checked_variables(call, secrets)
    empty = [name for name, value in checked.items() if not value.strip()]
    if empty:
        raise ConfigurationError(f"{call} has an empty value for the secret {', '.join(empty)}. Is it set?")
    return checked


def _checked_settings(call: str, settings: Any) -> dict[str, str]:
    checked = _checked_variables(call, settings)
    secret = [name for name, value in settings.items() if isinstance(value, SecretStr)]
    if secret:
        raise ConfigurationError(f"{call} would show {', '.join(secret)} to the model. Move it to secrets= or env=.")
    return checked


def _checked_variables(call: str, variables: Any) -> dict[str, str]:
    if not isinstance(variables, Mapping):
        raise ConfigurationError(f"{call} needs a mapping such as {{'API_KEY': key}}, not {type(variables).__name__}.")
    checked = {}
    for name, value in variables.items():
        if not isinstance(name, str) or not re.fullmatch(r"[^=\0]+", name):
            raise ConfigurationError(f"{call} has a variable whose name is empty, is not text, or holds '='.")
        if isinstance(value, SecretStr):
            value = value.get_secret_value()
        if not isinstance(value, str) or "\0" in value:
            raise ConfigurationError(f"{call} needs text as the value of {name}. Is it set?")
        checked[name] = value
    return checked


def _joined(*groups: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _several(given: Any) -> tuple[Any, ...]:
    if isinstance(given, str | os.PathLike):
        return (given,)
    return tuple(given)
