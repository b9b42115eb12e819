"""Where this user's conda gets conda-forge. Settings in the run's own folders are never read."""

import os
from pathlib import Path
from typing import Any

import yaml

NAME = "conda-forge"
_FILES = """
    /etc/conda/.condarc /etc/conda/condarc $CONDA_ROOT/.condarc $MAMBA_ROOT_PREFIX/.condarc
    ~/.config/conda/.condarc ~/.config/conda/condarc $XDG_CONFIG_HOME/conda/.condarc $XDG_CONFIG_HOME/conda/condarc
    ~/.conda/.condarc ~/.conda/condarc ~/.condarc ~/.mambarc $CONDA_PREFIX/.condarc $CONDARC $MAMBARC
"""


def conda_settings() -> dict[str, Any]:
    """Return the user's settings. A later file overrules an earlier one, and a variable overrules them all.

    Raises:
        ValueError: If a file cannot be read. Going on would pass the user's mirror by.
    """
    settings: dict[str, Any] = {}
    for name in _FILES.split():
        file = Path(os.path.expanduser(os.path.expandvars(name)))
        if file.is_absolute() and os.path.isfile(file):
            try:
                settings |= yaml.safe_load(file.read_bytes()) or {}
            except (OSError, TypeError, ValueError, yaml.YAMLError):
                raise ValueError(f"conda's settings in {file.name} cannot be read") from None
    for prefix in ("MAMBA", "CONDA"):
        if alias := os.environ.get(f"{prefix}_CHANNEL_ALIAS"):
            settings["channel_alias"] = alias
        if channels := os.environ.get(f"{prefix}_CHANNELS"):
            settings["channels"] = channels.split(",")
    return settings


def channel_in(settings: dict[str, Any]) -> str:
    """Return the address of the user's mirror, or else the channel's bare name."""
    addresses = [*(settings.get("mirrored_channels") or {}).get(NAME, ())]
    for channel in settings.get("channels") or ():
        if "://" in channel and channel.rstrip("/").endswith(NAME):
            addresses.append(channel)
    for server in ((settings.get("custom_channels") or {}).get(NAME), settings.get("channel_alias")):
        if server:
            addresses.append(f"{server.rstrip('/')}/{NAME}")
    return os.path.expandvars(addresses[0]) if addresses else NAME
