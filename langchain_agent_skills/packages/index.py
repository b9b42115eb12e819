"""The user's package index. uv reads its own configuration, and pip's is translated for it."""

import configparser
import os
import re
import sys
from pathlib import Path

_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_PIP_TO_UV = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "proxy": ("ALL_PROXY", " "),
}


def index_settings() -> tuple[dict[str, str], list[str]]:
    """Return uv's environment and options. Addresses go in the environment, because they can hold passwords."""
    env = dict(os.environ)
    if _uv_has_an_index():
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


def _uv_has_an_index() -> bool:
    chosen = os.environ.get("UV_CONFIG_FILE")
    files = [Path(chosen)] if chosen else [folder / "uv/uv.toml" for folder in _configuration_folders()]
    texts = (file.read_text("utf-8", "replace") for file in files if os.path.isfile(file))
    names_index = re.compile(r"(?m)^\s*(\[\[index\]\]|(index|index-url|extra-index-url|no-index)\s*=)")
    return any(map(os.environ.get, _UV_INDEX_VARIABLES)) or any(map(names_index.search, texts))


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
