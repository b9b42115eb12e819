"""Lock files in a run's folders. The run can write them, so they only say which metadata is worth reading."""

import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from langchain_agent_skills._util import Host
from langchain_agent_skills.packages.gateway.decisions import Once
from langchain_agent_skills.packages.gateway.downloads import host_of, is_web_address
from langchain_agent_skills.packages.package import Registry

_MOST_FOLDERS = 2000
_LARGEST = 32 * 2**20
_NPM_GROUPS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_NPM_NAME = r"(?:@[^/@]+/)?[^/@]+"


@dataclass(eq=False)
class Lock:
    """What one lock file claims."""

    registry: Registry
    roots: set[str] = field(default_factory=set)
    """The project's own dependencies."""
    versions: dict[str, set[str]] = field(default_factory=dict)
    """Of every name in it."""
    hosts: set[Host] = field(default_factory=set)

    def add(self, name: str, version: object = "", url: object = None) -> None:
        self.versions.setdefault(str(name), set()).add(str(version))
        if is_web_address(url):
            self.hosts.add(host_of(str(url)))


class Locks:
    """Finds lock files anew at each call, because a run may make or unpack one, and reads each version once."""

    def __init__(self, projects: tuple[Path, ...]) -> None:
        self._projects = projects
        self._read = Once()

    def of(self, registry: Registry) -> list[Lock]:
        return [lock for lock in self._all() if lock.registry == registry]

    def hosts(self) -> set[Host]:
        return {host for lock in self._all() for host in lock.hosts}

    def _all(self) -> Iterator[Lock]:
        for project in self._projects:
            for path in _lock_files(project):
                if lock := self._lock_at(path):
                    yield lock

    def _lock_at(self, path: Path) -> Lock | None:
        try:
            flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
            with open(os.open(path, flags), "rb") as file:
                found = os.fstat(file.fileno())
                if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
                    return None
                version = (path, found.st_mtime_ns, found.st_size)
                return self._read.get(version, lambda: _READERS[path.name](file.read(_LARGEST).decode("utf-8-sig")))
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError, yaml.YAMLError):
            return None  # the installer says what is wrong with it


def _lock_files(project: Path) -> Iterator[Path]:
    folders = [project]
    for folder in islice(folders, _MOST_FOLDERS):  # the nearest first
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        for entry in entries:
            if entry.name in _READERS:
                yield Path(entry)
            elif entry.is_dir(follow_symlinks=False) and not re.match(r"\.|node_modules$|site-packages$", entry.name):
                folders.append(Path(entry))


def _uv_lock(text: str) -> Lock:
    lock, own = Lock("python"), set()
    for package in tomllib.loads(text).get("package", ()):
        if "registry" in package.get("source", {}):
            for file in [package.get("sdist", {}), *package.get("wheels", ())[:1]]:
                lock.add(package["name"], package.get("version"), file.get("url"))
            continue
        own.add(package["name"])
        groups = [*package.get("optional-dependencies", {}).values(), *package.get("dev-dependencies", {}).values()]
        for group in (package.get("dependencies", ()), *groups):
            lock.roots.update(str(dependency["name"]) for dependency in group)
    lock.roots -= own
    return lock


def _npm_lock(text: str) -> Lock:
    lock, content = Lock("npm"), json.loads(text)
    for place, package in content.get("packages", {}).items():
        if "node_modules/" not in place:
            lock.roots.update(npm_dependencies(package, _NPM_GROUPS))
        elif not package.get("link"):
            lock.add(package.get("name") or place.rpartition("node_modules/")[2], url=package.get("resolved"))
    if "packages" not in content:  # the first format, which does not say what the project itself asked for
        nested, required = [content], set()
        for parent in nested:
            for name, package in parent.get("dependencies", {}).items():
                lock.add(name, url=package.get("resolved"))
                required.update(package.get("requires", ()))
                nested.append(package)
        lock.roots = lock.versions.keys() - required
    lock.roots &= lock.versions.keys()
    return lock


def _pnpm_lock(text: str) -> Lock:
    lock = Lock("npm")
    for content in yaml.safe_load_all(text):  # not the loader in C, which deep nesting crashes
        for key in content.get("packages", {}):
            if name := re.match(_NPM_NAME, key.removeprefix("/")):
                lock.add(name[0])
        for project in content.get("importers", {".": content}).values():
            for group in _NPM_GROUPS:
                asked = {name: entry["specifier"] for name, entry in project.get(group, {}).items()}
                lock.roots.update(npm_dependencies({group: asked}, (group,)))
                lock.roots.update(name for name, wanted in asked.items() if str(wanted).startswith("catalog:"))
    lock.roots &= lock.versions.keys()
    return lock


def npm_dependencies(manifest: dict[str, Any], groups: tuple[str, ...]) -> Iterator[str]:
    """Yield the names that a manifest takes from a registry, and not from a path, a URL or git."""
    for group in groups:
        entries = manifest.get(group)
        for name, wanted in entries.items() if isinstance(entries, dict) else ():
            if not isinstance(wanted, str):
                continue
            if alias := re.match(f"npm:({_NPM_NAME})", wanted):
                yield alias[1]
            elif ":" not in wanted and "/" not in wanted:
                yield name


_READERS: dict[str, Callable[[str], Lock]] = {
    "uv.lock": _uv_lock,
    "package-lock.json": _npm_lock,
    "npm-shrinkwrap.json": _npm_lock,
    "pnpm-lock.yaml": _pnpm_lock,
}
