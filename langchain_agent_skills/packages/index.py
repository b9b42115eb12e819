"""The user's package indexes, as the configuration of uv, pip and npm names them. No program is run to read it."""

import configparser
import hashlib
import os
import re
import shutil
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from langchain_agent_skills.packages.package import Registry

UNREADABLE = (OSError, ValueError, TypeError, KeyError, AttributeError, configparser.Error)
"""What reading a broken configuration raises."""
_YES = ("1", "true", "yes", "on")
_PIP_TO_UV = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "proxy": ("ALL_PROXY", " "),
}


@dataclass(frozen=True)
class Source:
    """One place that has Python packages."""

    url: str = field(repr=False)
    """It may hold a login. It is empty for the installers' own default."""
    role: Literal["default", "extra", "links", "explicit"]
    """`links` is one page or folder of files. An `explicit` index is used only where a project names it."""
    name: str = ""


@dataclass(frozen=True)
class PythonIndexes:
    """Where Python packages come from: uv's indexes if it has any, and otherwise pip's."""

    sources: list[Source]
    """In the order in which they are searched."""
    are_uvs: bool
    pip: dict[str, str] = field(repr=False)
    uv: dict[str, Any] = field(repr=False)

    @property
    def first_index_wins(self) -> bool:
        """Whether a name that one index has must not come from a later one."""
        strategy = os.environ.get("UV_INDEX_STRATEGY") or self.uv.get("index-strategy", "first-index")
        return self.are_uvs and strategy == "first-index"


def python_indexes() -> PythonIndexes:
    """Read uv's and pip's configuration. Raises one of `UNREADABLE`."""
    pip, uv = _pip_settings(), _uv_settings()
    sources = _uv_sources(uv)
    are_uvs = bool(sources or uv.get("no-index"))
    if are_uvs:
        has_no_index = bool(uv.get("no-index"))
    else:
        has_no_index = pip.get("no-index", "").lower() in _YES
        sources = _sources("links", pip.get("find-links", "").split())
        sources += _sources("extra", pip.get("extra-index-url", "").split())
        sources += _sources("default", pip.get("index-url", "").split())
    links = [*os.environ.get("UV_FIND_LINKS", "").split(","), *uv.get("find-links", ())]
    sources = _sources("links", links) + sources
    if has_no_index:
        return PythonIndexes([source for source in sources if source.role == "links"], are_uvs, pip, uv)
    default = next((source for source in sources if source.role == "default"), Source("", "default"))
    others = dict.fromkeys(source for source in sources if source.role != "default")
    return PythonIndexes([*others, default], are_uvs, pip, uv)


def npm_settings() -> dict[str, str]:
    """Read npm's built-in, global and user files, and its variables. Raises one of `UNREADABLE`."""
    variables = {}
    for name, value in os.environ.items():
        if name.lower().startswith("npm_config_") and value:
            key = name[len("npm_config_") :]
            variables[key if key.startswith("//") else (key[:1] + key[1:].replace("_", "-")).lower()] = value
    npm, node = shutil.which("npm"), shutil.which("node")
    built_in = _npmrc(Path(npm).resolve().parent.parent / "npmrc") if npm else {}
    user = _npmrc(Path(variables.get("userconfig", "~/.npmrc"))) | variables
    beside_node = str(Path(node).resolve().parent.parent) if node else "/usr/local"
    prefix = (built_in | user).get("prefix") or os.environ.get("PREFIX") or beside_node
    return built_in | _npmrc(Path((built_in | user).get("globalconfig") or Path(prefix, "etc/npmrc"))) | user


def npm_registries(settings: dict[str, str]) -> dict[str, str]:
    """Return the registries that are set, by their keys: `registry` and `@scope:registry`."""
    return {key: url.rstrip("/") + "/" for key, url in settings.items() if re.fullmatch(r"(@[\w.-]+:)?registry", key)}


def index_identity(registry: Registry) -> str:
    """Return a text that changes when packages would come from elsewhere. Raises one of `UNREADABLE`."""
    if registry == "npm":
        places = [f"{key}={without_login(url)}" for key, url in sorted(npm_registries(npm_settings()).items())]
    else:
        places = [f"{source.role}={without_login(source.url)}" for source in python_indexes().sources]
    return hashlib.sha256("\n".join(places).encode()).hexdigest()


def without_login(url: str) -> str:
    """Return a URL without its user and password."""
    parts = urlsplit(url)
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)


def index_settings() -> tuple[dict[str, str], list[str]]:
    """Return uv's environment and options. Addresses go in the environment, because they can hold passwords."""
    env = dict(os.environ)
    if _uv_sources(_uv_settings()):
        return env, []
    pip = _pip_settings()
    for option, (variable, separator) in _PIP_TO_UV.items():
        values = [os.path.expanduser(value) for value in pip.get(option, "").split()]
        if option in ("find-links", "extra-index-url"):  # pip passes over a missing folder, and uv stops at it
            values = [v for v in values if v.startswith("http") or os.path.exists(v.removeprefix("file://"))]
        if values:
            env.setdefault(variable, separator.join(values))
    if pip.get("extra-index-url"):  # pip goes on to the next index when one has no fitting version, and uv would stop
        env.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        return env, ["--no-index"]
    return env, []


def constraint_files() -> list[str]:
    """Return the files or URLs with which the user limits versions, by pip's settings or uv's."""
    named = [*_pip_settings().get("constraint", "").split(), *os.environ.get("UV_CONSTRAINT", "").split()]
    return [name if "://" in name else os.path.abspath(os.path.expanduser(name)) for name in named]


def _configuration_folders() -> list[Path]:
    """Return the folders in rising order of precedence."""
    if sys.platform == "win32":
        return [Path(os.environ[name]) for name in ("PROGRAMDATA", "APPDATA") if name in os.environ]
    folders = [*os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"), "/etc"]
    if sys.platform == "darwin":
        folders += ["/Library/Application Support", "~/Library/Application Support"]
    return [Path(os.path.expanduser(folder)) for folder in (*folders, os.environ.get("XDG_CONFIG_HOME") or "~/.config")]


def _pip_settings() -> dict[str, str]:
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    *system, user = [folder / "pip" / name for folder in _configuration_folders()] or [Path(os.devnull)]
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    files = [*system, "/etc/pip.conf", os.path.expanduser(f"~/.pip/{name}"), user, Path(sys.prefix, name), chosen]
    parser = configparser.RawConfigParser(strict=False)
    parser.read([] if chosen == os.devnull else map(str, files), encoding="utf-8-sig")
    settings = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
    settings += [(key[4:].lower(), value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.replace("_", "-"): value for key, value in settings}


def _uv_settings() -> dict[str, Any]:
    files = [folder / "uv/uv.toml" for folder in _configuration_folders()]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _YES:
        files = []
    settings: dict[str, Any] = {}
    for file in filter(os.path.isfile, files):
        table = tomllib.loads(file.read_text("utf-8-sig"))
        for key, value in [*table.items(), *table.get("pip", {}).items()]:
            settings[key] = [*value, *settings.get(key, ())] if isinstance(value, list) else value
    return settings


def _uv_sources(uv: dict[str, Any]) -> list[Source]:
    variable = os.environ.get
    sources = _sources("extra", f"{variable('UV_INDEX', '')} {variable('UV_EXTRA_INDEX_URL', '')}".split())
    sources += _sources("default", [variable("UV_DEFAULT_INDEX", ""), variable("UV_INDEX_URL", "")])
    for index in uv.get("index", ()):
        url, name = _as_url(index["url"]), index.get("name", "")
        if index.get("format") == "flat":
            sources.append(Source(url, "links", name))
        elif index.get("explicit"):
            sources.append(Source(url, "explicit", name))
        else:
            sources.append(Source(url, "default" if index.get("default") else "extra", name))
    return sources + _sources("extra", uv.get("extra-index-url", [])) + _sources("default", [uv.get("index-url", "")])


def _sources(role: Literal["default", "extra", "links"], places: list[str]) -> list[Source]:
    sources = []
    for place in filter(None, places):
        named = re.fullmatch(r"([\w.-]+)=(.+)", place)
        name, place = named.groups() if named else ("", place)
        sources.append(Source(_as_url(place), role, name))
    return sources


def _as_url(place: str) -> str:
    return place if "://" in place else Path(place).expanduser().absolute().as_uri()


def _npmrc(file: Path) -> dict[str, str]:
    settings: dict[str, str] = {}
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # npm passes over these too
        for line in Path(os.path.expanduser(file)).read_text("utf-8-sig", "replace").splitlines():
            key, _, value = (part.strip() for part in line.partition("="))
            if not value or key.startswith(("#", ";")):
                continue
            value = value[1:-1] if value[0] == value[-1] in "\"'" else re.split(r"\s[;#]", value)[0].strip()
            key, value = (
                re.sub(r"\$\{(\w+)\??\}", lambda name: os.environ.get(name[1], ""), text) for text in (key, value)
            )
            if key.endswith("[]"):
                key = key.removesuffix("[]")
                value = f"{settings.get(key, '')}\n{value}"
            settings[key] = value
    return settings
