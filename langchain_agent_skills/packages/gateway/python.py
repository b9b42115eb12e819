"""Stands for pip's and uv's indexes."""

import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name, canonicalize_version

from langchain_agent_skills.packages.gateway.decisions import Decisions, Once, Refused, Unavailable
from langchain_agent_skills.packages.gateway.downloads import Digest, Downloads, comparable, host_of, is_web_address
from langchain_agent_skills.packages.gateway.listings import (
    JSON,
    File,
    Need,
    files_on,
    name_and_version,
    needs_in,
    page_of,
)
from langchain_agent_skills.packages.gateway.locks import Lock, Locks
from langchain_agent_skills.packages.gateway.logins import python_downloads
from langchain_agent_skills.packages.gateway.variables import LOCAL, Settings, address_of
from langchain_agent_skills.packages.index import Source, without_login
from langchain_agent_skills.packages.package import Registry
from langchain_agent_skills.sandbox import Answer

_NAME = re.compile(r"[A-Za-z0-9](?:[\w.-]{0,200}[A-Za-z0-9])?", re.ASCII)
_METADATA = ".metadata"


@dataclass(frozen=True)
class _Index:
    source: Source
    address: str
    """Where the run finds it, with a slash at the end."""
    downloads: Downloads


@dataclass(frozen=True)
class _Listed:
    """A file that an index has listed."""

    name: str
    file_name: str
    index: _Index
    url: str
    digest: Digest | None


class PythonFront:
    """Serves one run the pages and the files of allowed names, and of what the files that it was sent depend on."""

    registry: Registry = "python"

    def __init__(self, settings: Settings, decisions: Decisions, locks: Locks) -> None:
        self._settings, self._decisions, self._locks = settings, decisions, locks
        self._indexes: list[_Index] = []
        if settings.python:
            for number, source in enumerate(settings.python.sources):
                if url := source.url or _default_index():
                    source = replace(source, url=url)
                    address = address_of(source, number).rstrip("/") + "/"
                    self._indexes.append(_Index(source, address, python_downloads(settings.python, source)))
        self.hosts = {host_of(index.address) for index in self._indexes}
        self._listed: dict[str, _Listed] = {}
        self._needs: dict[str, set[Need]] = {}
        """What the files of each name that have been read depend on."""
        self._roots: set[str] = set()
        """The names that are allowed on their own, and so with any extra."""
        self._lock = threading.Lock()
        self._once = Once()

    def name_in(self, url: str) -> str | None:
        """Return the package that an address is about, if it has the form of a page or a file."""
        address = comparable(url)
        if address in self._listed:
            return self._listed[address].name
        if said := name_and_version(address.partition("?")[0].rpartition("/")[2].removesuffix(_METADATA)):
            return None if "/-/" in address else said[0]  # npm's archives have that in their path
        if address.startswith(comparable(f"{LOCAL}/none/")) or self._index_with_page(address):
            name = address.rstrip("/").rpartition("/")[2]
            return canonicalize_name(name) if _NAME.fullmatch(name) else None
        return None

    def answer(self, name: str, url: str, accept: str) -> Answer | None:
        """Answer a request about `name`. Raises `Refused` or `Unavailable`."""
        if not self._indexes:
            raise Unavailable("configuration")
        if not self._may_have(name):
            raise Refused
        address = comparable(url)
        if address not in self._listed:
            if index := self._index_with_page(address):
                return Answer(200, *page_of(name, self._files(index, name), accept))
            self._all_files(name)
        if address not in self._listed:
            return None
        return Answer(200, self._open(self._listed[address]), "application/octet-stream")

    def own_page(self, url: str) -> Answer | None:
        """Answer for the gateway's own address, which has the user's constraints."""
        if host_of(url) != host_of(LOCAL):
            return None
        if url != f"{LOCAL}/constraints.txt":
            return Answer(404)
        try:
            texts = [self._constraints(place) for place in self._settings.constraints]
        except (OSError, Unavailable):
            self._decisions.fail("python", "", Unavailable("configuration"))
            return Answer(424)
        lines = b"\n".join(texts).decode("utf-8-sig", "replace").splitlines()
        # Options, addresses and comments can hold a login.
        pins = [re.split(r"#|\s--|\\", line)[0].strip() for line in lines]
        return Answer(200, "\n".join(pin for pin in pins if pin[:1].isalnum() and "://" not in pin).encode())

    def _constraints(self, place: str) -> bytes:
        if not is_web_address(place):
            return (_path_of(place) if place.startswith("file:") else Path(place)).read_bytes()
        assert self._settings.python
        downloads = python_downloads(self._settings.python, Source(place, "links"))
        return downloads.page(without_login(place), "text/plain")[0]

    def _index_with_page(self, address: str) -> _Index | None:
        folder = address.rstrip("/").rpartition("/")[0] + "/"
        return next((index for index in self._indexes if comparable(index.address) == folder), None)

    def _may_have(self, name: str) -> bool:
        if name in self._reachable():
            return True
        for lock in self._locks.of("python"):
            if name in lock.versions and name not in lock.roots:
                self._once.get(lock, partial(self._follow, lock))
        if name in self._reachable() or self._add_root(name):
            return True
        # The run may have asked for an extra of a package that so far was served only as a dependency.
        with self._lock:
            dependents = [other for other, needs in self._needs.items() if any(need.name == name for need in needs)]
        return any(map(self._add_root, dependents))

    def _add_root(self, name: str) -> bool:
        if not self._decisions.allows("python", name):
            return False
        with self._lock:
            self._roots.add(name)
        return True

    def _reachable(self) -> set[str]:
        """Return the roots, and all that they are known to depend on."""
        with self._lock:
            extras: dict[str, frozenset[str]] = dict.fromkeys(self._roots, frozenset())
            waiting = list(self._roots)
            for name in waiting:
                for need in self._needs.get(name, ()):
                    if need.only_for and name not in self._roots and not need.only_for & extras[name]:
                        continue
                    if need.name not in extras or not need.extras <= extras[need.name]:
                        extras[need.name] = need.extras | extras.get(need.name, frozenset())
                        waiting.append(need.name)
            return set(extras)

    def _follow(self, lock: Lock) -> None:
        """Read the index's metadata of the locked versions, from the lock's allowed roots down."""
        for name in filter(_NAME.fullmatch, sorted(lock.roots)):
            self._add_root(canonicalize_name(name))
        seen: set[str] = set()
        with ThreadPoolExecutor(8) as threads:
            while names := (self._reachable() & lock.versions.keys()) - seen:
                list(threads.map(lambda name: self._read_versions(name, lock.versions[name]), names))
                seen |= names

    def _read_versions(self, name: str, versions: set[str]) -> None:
        try:
            files = self._all_files(name)
            for version in map(canonicalize_version, versions):
                fitting = [file for file in files if _version_of(file) == version]
                if fitting:
                    best = max(
                        fitting, key=lambda file: (file["filename"].endswith(".whl"), bool(file.get("core-metadata")))
                    )
                    address = comparable(best["url"])
                    self._open(self._listed.get(address + _METADATA) or self._listed[address]).close()
        except Unavailable as error:
            self._decisions.fail("python", name, error)

    def _all_files(self, name: str) -> list[File]:
        files, errors = [], []
        for index in self._indexes:
            try:
                files += self._files(index, name)
            except Unavailable as error:
                errors.append(error)
        if errors and not files:
            raise next((error for error in errors if error.cause != "not_found"), errors[0])
        return files

    def _files(self, index: _Index, name: str) -> list[File]:
        """Return an index's files for a name, with the addresses that the run is to use."""
        if self._settings.python and self._settings.python.first_index_wins and index.source.role != "explicit":
            for earlier in self._indexes[: self._indexes.index(index)]:
                if earlier.source.role == "extra" and self._has(earlier, name):
                    raise Unavailable("not_found")
        return self._once.get((index.address, name), partial(self._list, index, name))

    def _has(self, index: _Index, name: str) -> bool:
        try:
            return bool(self._once.get((index.address, name), partial(self._list, index, name)))
        except Unavailable as error:
            if error.cause != "not_found":  # a private name must not come from a public index meanwhile
                raise
            return False

    def _list(self, index: _Index, name: str) -> list[File]:
        if index.source.role == "links":
            everything = self._once.get(index.address, partial(_read_page, index, index.source.url))
            found = [file for file in everything if (name_and_version(file["filename"]) or ("",))[0] == name]
        else:
            found = _read_page(index, f"{index.source.url.rstrip('/')}/{name}/")
        files = []
        for file in found:
            url = file["url"]
            if url.startswith("file:") and index.source.url.startswith("file:"):
                shown = f"{index.address}{name}/{quote(file['filename'])}"
            elif is_web_address(url):
                shown = without_login(url)
            else:
                continue
            listed = _Listed(name, file["filename"], index, url, _digest(file["hashes"]))
            self._listed[comparable(shown)] = listed
            if metadata := file.get("core-metadata"):
                path, mark, query = url.partition("?")
                self._listed[comparable(shown.partition("?")[0] + _METADATA + mark + query)] = replace(
                    listed, file_name=_METADATA, url=path + _METADATA + mark + query, digest=_digest(metadata)
                )
            self.hosts.add(host_of(shown))
            files.append(file | {"url": shown})
        if not files:
            raise Unavailable("not_found")
        return files

    def _open(self, listed: _Listed) -> BinaryIO:
        """Return a file, having first noted what it depends on, which the installer will ask for next."""
        file: BinaryIO
        if listed.url.startswith("file:"):
            try:
                file = _path_of(listed.url).open("rb")
            except OSError:
                raise Unavailable("damaged") from None
        else:
            file = listed.index.downloads.get(listed.url, digest=listed.digest).file
        needs = self._once.get(("needs", listed.url), lambda: needs_in(file, listed.file_name))
        with self._lock:
            self._needs.setdefault(listed.name, set()).update(needs)
        return file


def _read_page(index: _Index, url: str) -> list[File]:
    try:
        if not url.startswith("file:"):
            page, about = index.downloads.page(without_login(url), f"{JSON}, text/html; q=0.1")
            return files_on(page, about["type"], about["url"])
        path = _path_of(url)
        page_file = path / "index.html" if path.is_dir() and index.source.role != "links" else path
        if page_file.is_file():
            return files_on(page_file.read_bytes(), "text/html", page_file.as_uri())
        archives = [file for file in sorted(path.iterdir()) if name_and_version(file.name)]
        return [{"filename": file.name, "url": file.as_uri(), "hashes": {}} for file in archives]
    except OSError:
        raise Unavailable("not_found") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Unavailable("damaged", host_of(index.address).entry) from None


def _path_of(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _version_of(file: File) -> str | None:
    said = name_and_version(file["filename"])
    return canonicalize_version(said[1]) if said else None


def _digest(hashes: object) -> Digest | None:
    return ("sha256", str(hashes["sha256"])) if isinstance(hashes, dict) and "sha256" in hashes else None


@cache
def _default_index() -> str | None:
    """Ask uv where it goes when no index is set. It is given nothing to resolve, and no network."""
    import uv

    with tempfile.TemporaryDirectory() as empty, suppress(OSError, subprocess.SubprocessError):
        argv = [uv.find_uv_bin(), "pip", "compile", "-", "--emit-index-url", "--no-header", "--no-config", "--offline"]
        argv += ["--cache-dir", f"{empty}/cache", "--python", sys.executable]
        done = subprocess.run(argv, cwd=empty, env={}, input="", capture_output=True, text=True, timeout=60)
        if found := re.search(r"--index-url (\S+)", done.stdout):
            return found[1]
    return None
