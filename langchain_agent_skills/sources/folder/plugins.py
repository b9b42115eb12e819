"""Plugins: folders whose manifest says that their skills share the other files."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MANIFESTS = (
    ".claude-plugin/plugin.json",
    ".codex-plugin/plugin.json",
    ".cursor-plugin/plugin.json",
    "plugin.json",
    ".claude-plugin/marketplace.json",
)
_MAX_MANIFEST_BYTES = 10_000_000
_LEVELS_ABOVE = 4


class Plugin(NamedTuple):
    """A plugin, and the folders in which it keeps skills."""

    name: str
    root: str
    homes: tuple[str, ...]

    def holds(self, folder: str) -> bool:
        """Tell whether a skill in `folder` is one of this plugin's."""
        return folder == self.root or any(is_within(folder, home) for home in self.homes)


def is_within(path: str, folder: str) -> bool:
    """Tell whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def plugins_in(folder: str) -> tuple[list[Plugin], dict[str, str]]:
    """Return the plugins that the manifests of `folder` declare, and the cause for each that cannot be read."""
    plugins, unreadable = [], {}
    for name in MANIFESTS:
        file = os.path.join(folder, name)
        if not os.path.isfile(file):
            continue
        try:
            manifest = _read_manifest(file)
        except ValueError as error:
            manifest = {}
            if name != "plugin.json" or os.path.isdir(os.path.join(folder, "skills")):
                unreadable[file] = str(error)
        if name == "plugin.json":  # many programs use this name, so only its content makes it a plugin's
            if "$schema" in manifest and "name" in manifest:
                plugins.append(_plugin(folder, {"name": manifest["name"]}))
            continue
        if name.endswith("marketplace.json"):
            plugins.extend(_listed_plugins(folder, manifest))
        else:
            plugins.append(_plugin(folder, manifest))
    return plugins, unreadable


def plugins_above(folders: list[str]) -> list[Plugin]:
    """Return the plugins that keep skills in, or below, any of `folders`, and whose manifests lie higher up."""
    declared: dict[str, list[Plugin]] = {}
    found: dict[Plugin, None] = {}
    for folder in folders:
        parent = folder
        for _ in range(_LEVELS_ABOVE):
            parent = os.path.dirname(parent)
            if parent not in declared:
                declared[parent] = plugins_in(parent)[0]
            for plugin in declared[parent]:
                if plugin.holds(folder) or any(is_within(home, folder) for home in plugin.homes):
                    found[plugin] = None
    return list(found)


def _read_manifest(file: str) -> dict[str, Any]:
    """Return a manifest's fields, or raise a `ValueError` that names the cause."""
    try:
        with open(file, "rb") as stream:
            manifest = json.loads(stream.read(_MAX_MANIFEST_BYTES))
    except json.JSONDecodeError as error:
        raise ValueError(_slip(error)) from None
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(manifest, dict):
        raise ValueError("it does not start with `{`")
    return manifest


def _slip(error: json.JSONDecodeError) -> str:
    """Say what is wrong and where. Before 3.13, Python blames the bracket that follows an extra comma."""
    before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 1]
    if before.endswith(",") and found in ("}", "]", ","):
        line = before.count("\n") + 1
        return f"line {line} has a comma too many"
    what = repr(found) if found else "the end of the file"
    return f"line {error.lineno}, column {error.colno} has {what} ({error.msg})"


def _plugin(root: str, manifest: dict[str, Any], *, with_default_home: bool = True) -> Plugin:
    name = manifest.get("name")
    if not isinstance(name, str) or not name.strip():
        name = os.path.basename(root)
    places = manifest.get("skills")
    if not isinstance(places, list):
        places = [places]
    homes = [home for place in places if (home := _inside(root, place))]
    if with_default_home or not homes:
        homes.append(os.path.join(root, "skills"))
    return Plugin(" ".join(name.split()), root, tuple(homes))


def _listed_plugins(folder: str, marketplace: dict[str, Any]) -> Iterator[Plugin]:
    """Yield a marketplace's plugins that lie in its own folder. They need no manifest of their own."""
    entries, metadata = marketplace.get("plugins"), marketplace.get("metadata")
    if not isinstance(entries, list):
        return
    base = _inside(folder, metadata.get("pluginRoot")) if isinstance(metadata, dict) else None
    for entry in entries:
        if not isinstance(entry, dict):
            continue
        source = entry.get("source")
        if root := _inside(base or folder, source) or _inside(folder, source):
            # Several entries may share one root, and each then names its own skills.
            yield _plugin(root, entry, with_default_home=root != folder)


def _inside(root: str, place: Any) -> str | None:
    """Return the real path of a manifest's relative `place`, unless it leads out of `root`."""
    if not isinstance(place, str) or "\0" in place:
        return None
    path = os.path.join(root, place)
    if not os.path.exists(path):
        return None
    path = os.path.realpath(path)
    if Path(path).name.lower() == "skill.md":
        path = os.path.dirname(path)
    return path if is_within(path, root) else None
