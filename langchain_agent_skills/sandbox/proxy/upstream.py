"""The host's own proxy, as its environment names it."""

import base64
import os
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit

from langchain_agent_skills._util import Host
from langchain_agent_skills.sandbox.proxy.addresses import is_loopback
from langchain_agent_skills.sandbox.proxy.peer import Headers
from langchain_agent_skills.sandbox.proxy.refusal import Refusal

DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Upstream:
    """A proxy through which the host reaches other machines."""

    host: Host
    uses_tls: bool
    login: Headers = field(repr=False)


def upstream_for(scheme: str, host: Host) -> Upstream | None:
    """Return the proxy that the host would use for such a request, if any.

    Raises:
        Refusal: It is not an HTTP proxy. Going round it might break the host's rules.
    """
    url = _variable(f"{scheme}_proxy") or _variable("all_proxy")
    exceptions = _variable("no_proxy").lower().replace(",", " ").split()
    if not url or is_loopback(host.name) or any(_is_excepted(host, entry) for entry in exceptions):
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        default_port = DEFAULT_PORTS[parts.scheme]
        address = Host(parts.hostname or "", parts.port or default_port)
    except (ValueError, KeyError):
        raise Refusal(502, "upstream_not_valid", scheme=scheme.upper()) from None
    login = []
    if parts.username:
        pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        login.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode())))
    return Upstream(address, parts.scheme == "https", login)


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _is_excepted(host: Host, entry: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.name) in ip_network(entry, strict=False)
    domain = entry.lstrip("*.")
    return entry == "*" or any(f".{name}".endswith(f".{domain}") for name in (host.name, str(host)))
