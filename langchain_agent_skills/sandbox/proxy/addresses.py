"""Which addresses a name may lead to. These are plain functions that make no connection."""

from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from langchain_agent_skills._util import Host, is_address

_PUBLIC_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Oracle's and Azure's services for their own machines, which `ipaddress` can take for public.
_CLOUD_SERVICES = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def may_connect(address: Host, entries: Collection[str]) -> bool:
    """Tell whether a listed name may lead to this address."""
    return is_public(address.name) or is_spelt_out(address, entries)


def is_public(address: str) -> bool:
    """Tell whether an address is on the internet: not loopback, private, link-local or a cloud's own service."""
    ip = _ipv4_inside(ip_address(address))
    if ip.version == 6 and ip not in _PUBLIC_IPV6:
        return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _CLOUD_SERVICES)


def is_spelt_out(address: Host, entries: Collection[str]) -> bool:
    """Tell whether `entries` has this very address, either with this port or with none."""
    return str(address) in entries or str(Host(address.name)) in entries


def is_loopback(name: str) -> bool:
    """Tell whether a name or address means "this machine"."""
    if is_address(name):
        return ip_address(name).is_loopback or ip_address(name).is_unspecified
    return name == "localhost"


def _ipv4_inside(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip
