"""Entries in a list of hosts, such as `api.example.com`, `*.example.org:8443` and `127.0.0.1:8000`."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

_WEB_PORTS = {"http": 80, "https": 443}
_HOST_AND_PORT = re.compile(r"(?P<name>\[[0-9a-fA-F:.]+\]|[^:\[\]]+)(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_LONGEST_NAME = 253


@dataclass(frozen=True)
class Host:
    """A name or an address in its one canonical spelling, and perhaps a port."""

    name: str
    """In an entry it may start with `*.`, which stands for every name below the rest."""
    port: int | None = None
    """None stands for ports 80 and 443."""

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        if self.port is None:
            return name
        return f"{name}:{self.port}"

    @property
    def entry(self) -> str:
        """The entry that a person would write to allow this host."""
        if self.port in _WEB_PORTS.values():
            return str(Host(self.name))
        return str(self)

    def covers(self, other: "Host") -> bool:
        """Tell whether this entry allows everything that `other` stands for."""
        if not other._ports() <= self._ports():
            return False
        if self.name.startswith("*."):
            return other.name.endswith(self.name[1:])
        return other.name == self.name

    def _ports(self) -> set[int]:
        if self.port is None:
            return set(_WEB_PORTS.values())
        return {self.port}


def parse_host(text: str, default_port: int | None = None) -> Host:
    """Read `name`, `name:port` or `[address]:port`, with no wildcard.

    Raises:
        ValueError: It is anything else. The message does not repeat `text`, which may hold a password.
    """
    found = _HOST_AND_PORT.fullmatch(text)
    if found is None:
        raise ValueError("it is not a name or an address with an optional port")
    if found["port"] is None:
        return Host(_canonical(found["name"]), default_port)
    if not 0 < int(found["port"]) < 65536:
        raise ValueError("its port is not between 1 and 65535")
    return Host(_canonical(found["name"]), int(found["port"]))


@lru_cache(maxsize=1024)  # the proxy checks each request against every entry
def parse_entry(text: str) -> Host:
    """Read an entry as people type it. A URL with no path stands for its host and port.

    Raises:
        ValueError: It is no entry. The message says why, and does not repeat `text`.
    """
    scheme, _, rest = text.strip().rpartition("://")
    rest = rest.removesuffix("/")
    if scheme and scheme.lower() not in _WEB_PORTS:
        raise ValueError("only http and https URLs stand for a host")
    if re.search(r"[/@?#]", rest):
        raise ValueError("a host is allowed as a whole, with no path, user or range of addresses")
    if "*" in rest.removeprefix("*."):
        raise ValueError('"*" can only stand before a domain')
    host = parse_host(rest.removeprefix("*."), _WEB_PORTS.get(scheme.lower()))
    if not rest.startswith("*."):
        return host
    if is_address(host.name):
        raise ValueError('"*" can only stand before a domain')
    return Host(f"*.{host.name}", host.port)


def is_listed(host: Host, entries: Iterable[str]) -> bool:
    """Tell whether one of `entries` allows `host`."""
    return any(parse_entry(entry).covers(host) for entry in entries)


def is_address(name: str) -> bool:
    """Tell whether `name` is an IP address."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _canonical(name: str) -> str:
    if name.startswith("["):
        if ":" not in name or not is_address(name[1:-1]):
            raise ValueError("its brackets hold no IPv6 address")
        return str(ipaddress.ip_address(name[1:-1]))
    try:
        name = name.encode("idna").decode().lower().removesuffix(".")
    except UnicodeError:
        raise ValueError("it is not a host name") from None
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError("it is not a host name")
    # Resolvers read 127.1 and 0x7f000001 as addresses, so they must not pass for names.
    if _NUMBER.fullmatch(name.rpartition(".")[2]) and not is_address(name):
        raise ValueError("an address must be written as four decimal numbers")
    return name
