"""Fetches from an index, through a cache on disk that all processes share.

An entry is one file: a line of JSON, then the body. It appears whole or not at all, and a reader that has it open
does not mind its eviction, so no lock is needed.
"""

import hashlib
import json
import os
import re
import ssl
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import httpx

from langchain_agent_skills._util import Host, cache_dir, writable_cache_dir
from langchain_agent_skills.packages.gateway.decisions import Unavailable

MOST_BYTES = 5 * 2**30
"""The bound of the whole cache, and so of one file."""
_LONGEST_FRESH = 600
_SECONDS_TO_STAY_AWAY = 60
_LONGEST_STAY_AWAY = 900
_SECONDS_UNTIL_ABANDONED = 24 * 3600
_UNFINISHED = ".part"
_outages: dict[Host, tuple[float, float]] = {}
"""When each host last could not be reached, and for how long it is left alone. That doubles each time."""
_room: dict[Path, int] = {}
"""How much this process may add to a cache before it counts again."""

Digest = tuple[str, str]
"""An algorithm of `hashlib`, and a value in hexadecimal."""


@dataclass(frozen=True)
class Download:
    """An open file, which stands at the start of the body."""

    file: BinaryIO
    about: dict[str, Any]

    def read(self) -> bytes:
        """Return the body, and close the file."""
        with self.file:
            return self.file.read()


class Downloads:
    """One run's way to one index.

    Args:
        index: What sets this index's entries apart from any other's, with its login.
        client_for: Returns the client for a URL.
        login_for: Returns the `Authorization` for a URL, which is empty if it gets none.
    """

    def __init__(self, index: str, client_for: Callable[[str], httpx.Client], login_for: Callable[[str], str]) -> None:
        self._index = index
        self._client_for = client_for
        self._login_for = login_for
        self._unreachable: set[Host] = set()

    def get(self, url: str, accept: str = "*/*", digest: Digest | None = None) -> Download:
        """Return what is at an address. With a digest it is checked, and never fetched again. Raises `Unavailable`."""
        key = hashlib.sha256(json.dumps([self._index, url, accept, digest]).encode()).hexdigest()
        path = writable_cache_dir() / "downloads-1" / key
        kept = _open_entry(path) or _open_entry(cache_dir() / "downloads-1" / key)
        if kept and (digest or time.time() < kept.about["fresh_until"]):
            return kept
        try:
            fetched = self._fetch(url, accept, digest, path, kept.about["etag"] if kept else "")
        except Unavailable as error:
            if kept and error.cause in ("unreachable", "status"):
                return kept
            if kept:
                kept.file.close()
            if error.cause == "not_found" and accept != "*/*":  # so that it is still known when the index is away
                _store_absence(path)
            raise
        if kept and fetched:
            kept.file.close()
        result = fetched or kept
        assert result
        return result

    def page(self, url: str, accept: str) -> tuple[bytes, dict[str, Any]]:
        """Return a page of metadata, and its `url` and `type`. Raises `Unavailable`."""
        download = self.get(url, accept)
        body = download.read()
        if download.about.get("is_absent"):
            raise Unavailable("not_found", host_of(url).entry, 404)
        return body, download.about

    def _fetch(self, url: str, accept: str, digest: Digest | None, path: Path, etag: str) -> Download | None:
        """Return a new entry, or None if the one with this `etag` is still right."""
        host = host_of(url)
        since, pause = _outages.get(host, (0, 0))
        if host in self._unreachable or time.monotonic() - since < pause:
            raise Unavailable("unreachable", host.entry)
        headers = {"Accept": accept, "Authorization": self._login_for(url), "If-None-Match": etag}
        if accept == "*/*":  # some servers would label a .tar.gz as encoded, and it must arrive as it is
            headers["Accept-Encoding"] = "identity"
        headers = {name: value for name, value in headers.items() if value}
        try:
            with self._client_for(url).stream("GET", url, headers=headers, follow_redirects=True) as reply:
                _outages.pop(host, None)
                if reply.status_code == 304 and etag:
                    return None
                _check_status(reply.status_code, host)
                return _store(reply, path, digest, is_raw=accept == "*/*")
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            if _is_about_certificates(error):
                raise Unavailable("untrusted", host.entry) from None
            if isinstance(error, httpx.ConnectError | httpx.TimeoutException | httpx.ProxyError):
                self._unreachable.add(host)
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):  # not one slow reply
                _outages[host] = time.monotonic(), min(2 * pause or _SECONDS_TO_STAY_AWAY, _LONGEST_STAY_AWAY)
            raise Unavailable("unreachable", host.entry) from None
        except OSError:
            raise Unavailable("configuration", host.entry) from None


def host_of(url: str) -> Host:
    """Return the name and the port in a URL."""
    parts = urlsplit(url)
    return Host(parts.hostname or "", parts.port or (80 if parts.scheme == "http" else 443))


def comparable(url: str) -> str:
    """Return one spelling for the ways in which clients write an address. It serves only to look a listed one up."""
    parts = httpx.URL(url)
    return f"{parts.scheme}://{host_of(url)}{parts.path}?{parts.query.decode()}".removesuffix("?")


def is_web_address(url: object) -> bool:
    """Tell whether an index's or a lock file's text is an address that could be fetched."""
    try:
        return isinstance(url, str) and comparable(url).startswith(("http://", "https://"))
    except (ValueError, httpx.InvalidURL):
        return False


def _check_status(status: int, host: Host) -> None:
    if status in (404, 410):
        raise Unavailable("not_found", host.entry, status)
    if status in (401, 403):
        raise Unavailable("login", host.entry, status)
    if status != 200:
        raise Unavailable("status", host.entry, status)


def _is_about_certificates(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _open_entry(path: Path) -> Download | None:
    try:
        file = path.open("rb")
    except OSError:
        return None
    try:
        about = json.loads(file.readline())
    except ValueError:
        file.close()
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by this time
    return Download(file, about)


def _store(reply: httpx.Response, path: Path, digest: Digest | None, *, is_raw: bool) -> Download:
    age = re.search(r"\bmax-age=(\d{1,9})", reply.headers.get("cache-control", ""))
    about = {
        "url": str(reply.url.copy_with(userinfo=b"", query=None)),
        "type": reply.headers.get("content-type", ""),
        "etag": reply.headers.get("etag", ""),
        "fresh_until": time.time() + min(int(age[1]) if age else 0, _LONGEST_FRESH),
    }
    hasher = hashlib.new(digest[0] if digest else "sha256")
    file, unfinished = _new_entry(path, about)
    try:
        start = file.tell()
        for data in reply.iter_raw() if is_raw else reply.iter_bytes():
            hasher.update(data)
            file.write(data)
            if file.tell() > MOST_BYTES:
                raise Unavailable("too_large", reply.url.host)
        if digest and hasher.hexdigest() != digest[1].lower():
            raise Unavailable("damaged", reply.url.host)
        size = file.tell()
        file.seek(start)
        with suppress(PermissionError):  # Windows renames no open file, so there it is served but not kept
            os.replace(unfinished, path)
    except BaseException:
        file.close()
        os.unlink(unfinished)
        raise
    _make_room(path.parent, size)
    return Download(file, about)


def _store_absence(path: Path) -> None:
    with suppress(OSError):
        file, unfinished = _new_entry(path, {"is_absent": True, "etag": "", "fresh_until": 0})
        file.close()
        os.replace(unfinished, path)
        _make_room(path.parent, 0)


def _new_entry(path: Path, about: dict[str, Any]) -> tuple[BinaryIO, str]:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, unfinished = tempfile.mkstemp(_UNFINISHED, dir=path.parent)
    file = os.fdopen(descriptor, "w+b")
    file.write(json.dumps(about).encode() + b"\n")
    return file, unfinished


def _make_room(folder: Path, added: int) -> None:
    """Remove the entries that were used longest ago. Counting is slow, so it waits for a fiftieth of the bound."""
    _room[folder] = _room.get(folder, 0) - max(added, 4096)
    if _room[folder] > 0:
        return
    _room[folder] = MOST_BYTES // 50
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):
            found = path.stat()
            if path.suffix != _UNFINISHED:
                entries.append((found.st_mtime, max(found.st_size, 4096), path))
            elif time.time() - found.st_mtime > _SECONDS_UNTIL_ABANDONED:
                path.unlink()
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total <= MOST_BYTES - _room[folder]:
            return
        total -= size
        with suppress(OSError):
            path.unlink()
