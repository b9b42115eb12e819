"""Points a run's installers at the gateway. They are told the indexes' own addresses, for their lock files."""

import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from langchain_agent_skills.packages.index import (
    UNREADABLE,
    PythonIndexes,
    Source,
    constraint_files,
    npm_registries,
    npm_settings,
    python_indexes,
    without_login,
)
from langchain_agent_skills.sandbox import Route

LOCAL = "https://local-index.invalid"
"""Where the gateway stands for what has no address that a run could use, such as a folder of the host."""
_PATIENCE = 900  # seconds. The gateway says nothing until it has the whole file.
_NPM_CHOICES = (
    "before",
    "legacy-peer-deps",
    "min-release-age",
    "omit-lockfile-registry-resolved",
    "replace-registry-host",
    "save-exact",
)


@dataclass
class Settings:
    """The user's configuration. A part that cannot be read is None, and then nothing of that kind is served."""

    python: PythonIndexes | None = None
    npm: dict[str, str] | None = field(default=None, repr=False)
    constraints: list[str] = field(default_factory=list, repr=False)


def read_settings() -> Settings:
    """Read the user's configuration. A fault in it must not stop a run that installs nothing."""
    settings = Settings()
    with suppress(*UNREADABLE):
        indexes, settings.constraints = python_indexes(), constraint_files()
        for source in indexes.sources:
            _check(source.url)
        settings.python = indexes
    with suppress(*UNREADABLE):
        npm = npm_settings()
        for url in npm_registries(npm).values():
            _check(url)
        settings.npm = npm
    return settings


def address_of(source: Source, number: int) -> str:
    """Return where a run finds a source. That is empty for the installers' own default."""
    if source.role == "links" or source.url.startswith("file:"):
        return f"{LOCAL}/{number}"
    return without_login(source.url)


def installer_variables(settings: Settings, route: Route) -> dict[str, str]:
    """Write the installers' files of configuration, and return their variables."""
    variables = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), str(route.authorities))
    variables |= _for_pip(settings.python, route) | _for_uv(settings.python, route)
    variables |= _for_npm(settings.npm or {}, route)
    npm_hosts = {urlsplit(url).hostname for url in npm_registries(settings.npm or {}).values()}
    if npm_hosts & {"localhost", "127.0.0.1", "::1"}:  # npm would go by these, and look for it inside the run
        variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), "")
    if settings.constraints:
        variables |= dict.fromkeys(("PIP_CONSTRAINT", "UV_CONSTRAINT"), f"{LOCAL}/constraints.txt")
    return variables


def _check(url: str) -> None:
    parts = urlsplit(url)
    if (
        url
        and parts.scheme != "file"
        and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0)
    ):
        raise ValueError("it is not the address of an index")


def _searched(indexes: PythonIndexes | None) -> tuple[str, list[str]]:
    """Return the address of the last index that is searched, and of those before it."""
    sources = enumerate(indexes.sources if indexes else ())
    addresses = [address_of(source, number) for number, source in sources if source.role != "explicit"]
    *extra, default = addresses or [f"{LOCAL}/none"]
    return default, extra


def _for_pip(indexes: PythonIndexes | None, route: Route) -> dict[str, str]:
    default, extra = _searched(indexes)
    plain = [urlsplit(address).netloc for address in (default, *extra) if address.startswith("http:")]
    variables = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_PROXY": route.proxy,
        "PIP_CERT": str(route.authorities),
        "PIP_INDEX_URL": default,
        "PIP_EXTRA_INDEX_URL": " ".join(extra),
        "PIP_TRUSTED_HOST": " ".join(plain),
        "PIP_TIMEOUT": str(_PATIENCE),
        "PIP_RETRIES": "0",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    return {name: value for name, value in variables.items() if value}


def _for_uv(indexes: PythonIndexes | None, route: Route) -> dict[str, str]:
    """Write uv's system file, which a project's own settings come before."""
    default, extra = _searched(indexes)
    top: dict[str, object] = {"http-proxy": route.proxy, "https-proxy": route.proxy}
    if default:
        top["index-url"] = default
    # pip's folders serve `uv pip` alone, as their stand-in address must not get into a lock file.
    for_pip = [] if indexes and indexes.are_uvs else [address for address in extra if address.startswith(LOCAL)]
    top["extra-index-url"] = [address for address in extra if address not in for_pip]
    if indexes and extra:  # where the first index must win, the gateway sees to that, for pip too
        top["index-strategy"] = indexes.uv.get("index-strategy", "unsafe-first-match")
    if indexes and "exclude-newer" in indexes.uv:
        top["exclude-newer"] = str(indexes.uv["exclude-newer"])
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in top.items()]
    if for_pip:
        lines += ["[pip]", f"extra-index-url = {json.dumps(for_pip)}"]
    file = route.folder / "uv/uv.toml"
    file.parent.mkdir(exist_ok=True)
    file.write_text("\n".join(lines), "utf-8")
    variables = {"UV_HTTP_TIMEOUT": str(_PATIENCE), "UV_HTTP_RETRIES": "0"}
    if sys.platform == "win32":
        return variables | {"UV_CONFIG_FILE": str(file)}
    return variables | {"XDG_CONFIG_DIRS": f"{route.folder}:/etc/xdg"}


def _for_npm(settings: dict[str, str], route: Route) -> dict[str, str]:
    options = {key: settings[key] for key in _NPM_CHOICES if key in settings}
    options |= {"proxy": route.proxy, "https-proxy": route.proxy, "cafile": str(route.authorities)}
    options |= {"fetch-retries": "0", "fetch-timeout": str(_PATIENCE * 1000)}
    options |= dict.fromkeys(("audit", "fund", "update-notifier"), "false")
    scopes = {key: without_login(url) for key, url in npm_registries(settings).items()}
    if registry := scopes.pop("registry", None):
        options["registry"] = registry
    if scopes:  # a shell drops a variable with such a name
        file = route.folder / "npmrc"
        file.write_text("".join(f"{key}={url}\n" for key, url in scopes.items()), "utf-8")
        options["userconfig"] = str(file)
    return {f"{tool}_config_{key.replace('-', '_')}": options[key] for tool in ("npm", "pnpm") for key in options}
