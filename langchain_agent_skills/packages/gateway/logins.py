"""How the host reaches each index: its certificates, proxy and logins. None of this is shown to a run."""

import atexit
import base64
import netrc
import os
import re
import ssl
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from http.cookiejar import DefaultCookiePolicy
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import httpx

from langchain_agent_skills.packages.gateway.decisions import Unavailable
from langchain_agent_skills.packages.gateway.downloads import Downloads, host_of
from langchain_agent_skills.packages.index import PythonIndexes, Source, without_login

_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class _Connection:
    """All that sets one client apart from another."""

    bundles: tuple[str, ...]
    proxy: str = field(repr=False)
    is_verified: bool
    client_certificate: str = ""
    client_key: str = ""
    authorities: str = ""


def python_downloads(indexes: PythonIndexes, source: Source) -> Downloads:
    """Return the way to one of pip's or uv's sources. Its login goes to its own server alone."""
    pip, uv, variable = indexes.pip, indexes.uv, os.environ.get
    insecure = [*f"{pip.get('trusted-host', '')} {variable('UV_INSECURE_HOST', '')}".split()]
    insecure += uv.get("allow-insecure-host", ())

    def client_for(url: str) -> httpx.Client:
        host = host_of(url)
        proxy = _proxy_for(url, pip.get("proxy") or uv.get(f"{urlsplit(url).scheme}-proxy", ""))
        is_verified = not {host.name, str(host)} & {entry.rpartition("://")[2] for entry in insecure}
        certificate = pip.get("client-cert") or variable("SSL_CLIENT_CERT", "")
        return _client(_Connection(_bundles(pip.get("cert")), proxy, is_verified, certificate))

    @cache
    def own_login() -> str:
        return _python_login(indexes, source)

    def login_for(url: str) -> str:
        if urlsplit(url).scheme == urlsplit(source.url).scheme and host_of(url) == host_of(source.url):
            return own_login()
        return _login_in(url) or _netrc_login(url)

    return Downloads(source.url, client_for, login_for)


def npm_downloads(settings: dict[str, str], registry: str) -> Downloads:
    """Return the way to one of npm's registries. Each login goes to the addresses that npm would send it to."""

    def options_for(url: str) -> dict[str, str]:
        """Return the settings of the longest `//host/path/:` that covers this address, or else the registry's."""
        address = without_login(url).partition(":")[2]
        places = {key.rpartition(":")[0] for key in settings if key.startswith("//")}
        covering = [place for place in places if address.startswith(place.rstrip("/") + "/")]
        if not covering:
            return options_for(registry) if url != registry and host_of(url) == host_of(registry) else {}
        place = max(covering, key=len) + ":"
        return {key.removeprefix(place): value for key, value in settings.items() if key.startswith(place)}

    def client_for(url: str) -> httpx.Client:
        options, name = options_for(url), f".{host_of(url).name}"
        is_direct = any(
            name.endswith(f".{entry.lstrip('.')}") for entry in re.findall(r"[^\s,]+", settings.get("noproxy", ""))
        )
        connection = _Connection(
            _bundles(settings.get("cafile")),
            "" if is_direct else _proxy_for(url, settings.get("https-proxy") or settings.get("proxy", "")),
            is_verified=settings.get("strict-ssl") != "false",
            client_certificate=options.get("certfile", ""),
            client_key=options.get("keyfile", ""),
            authorities=settings.get("ca", "").replace("\\n", "\n").removeprefix("null"),
        )
        return _client(connection)

    def login_for(url: str) -> str:
        options = options_for(url)
        if token := options.get("_authToken"):
            return f"Bearer {token}"
        if pair := options.get("_auth"):
            return f"Basic {pair}"
        if "username" in options and "_password" in options:
            with suppress(ValueError):
                return _basic(options["username"], base64.b64decode(options["_password"]).decode())
        return _login_in(registry if host_of(url) == host_of(registry) else url)

    return Downloads(f"{registry} {login_for(registry)}", client_for, login_for)


def _python_login(indexes: PythonIndexes, source: Source) -> str:
    parts = urlsplit(source.url)
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", source.name).upper()
    user = os.environ.get(f"{prefix}_USERNAME") or unquote(parts.username or "")
    password = os.environ.get(f"{prefix}_PASSWORD") or unquote(parts.password or "")
    if password:
        return _basic(user, password)
    if login := _netrc_login(source.url):
        return login
    provider = os.environ.get("UV_KEYRING_PROVIDER") or indexes.uv.get("keyring-provider")
    if user and (provider or indexes.pip.get("keyring-provider", "auto")) != "disabled":
        password = _from_keyring(without_login(source.url), user) or _from_keyring(
            parts.netloc.rpartition("@")[2], user
        )
    return _basic(user, password) if user else ""


def _from_keyring(service: str, user: str) -> str:
    try:
        argv = ["keyring", "get", service, user]
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.rstrip("\r\n")


def _netrc_login(url: str) -> str:
    try:
        found = netrc.netrc(os.environ.get("NETRC")).hosts.get(host_of(url).name)
    except (OSError, netrc.NetrcParseError):
        return ""
    return _basic(found[0], found[2] or "") if found else ""


def _login_in(url: str) -> str:
    parts = urlsplit(url)
    return _basic(unquote(parts.username), unquote(parts.password or "")) if parts.username else ""


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _bundles(configured: str | None) -> tuple[str, ...]:
    places = [configured, os.environ.get("SSL_CERT_DIR"), *map(os.environ.get, _BUNDLES)]
    return tuple(filter(os.path.exists, dict.fromkeys(os.path.expanduser(place) for place in places if place)))


def _proxy_for(url: str, configured: str) -> str:
    name, proxies = host_of(url).name, getproxies()
    if proxy_bypass(name):
        return ""
    if configured in ("", "null", "false"):
        is_local = name in ("localhost", "127.0.0.1", "::1")
        configured = "" if is_local else proxies.get(urlsplit(url).scheme) or proxies.get("all", "")
    return configured if "://" in configured or not configured else f"http://{configured}"


def _client(connection: _Connection) -> httpx.Client:
    files = (*connection.bundles, connection.client_certificate, connection.client_key)
    times = tuple(os.path.getmtime(file) for file in files if os.path.exists(file))  # certificates get renewed
    try:
        return _shared_client(connection, times, os.getpid())
    except (OSError, ValueError, ImportError):
        raise Unavailable("configuration") from None


@lru_cache(maxsize=32)
def _shared_client(connection: _Connection, times: tuple[float, ...], pid: int) -> httpx.Client:
    """Return a client that runs share, with its open connections, since loading certificates is slow."""
    context = ssl.create_default_context()
    for place in (certifi.where(), *connection.bundles):
        context.load_verify_locations(**{"capath" if os.path.isdir(place) else "cafile": place})
    if connection.authorities.strip():
        context.load_verify_locations(cadata=connection.authorities)
    if not connection.is_verified:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if connection.client_certificate:
        key = os.path.expanduser(connection.client_key) or None
        context.load_cert_chain(os.path.expanduser(connection.client_certificate), key, password="")
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32)
    transport = httpx.HTTPTransport(verify=context, proxy=connection.proxy or None, limits=limits)
    client = httpx.Client(transport=transport, timeout=httpx.Timeout(120, connect=10), trust_env=False)
    client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # one login's cookie must not serve another
    atexit.register(client.close)
    return client
