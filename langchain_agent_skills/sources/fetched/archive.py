"""Skills in a zip or tar file, at a path or any fsspec URL."""

import contextlib
import hashlib
import math
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill import Listing
from langchain_agent_skills.sources.fetched.remote import import_extra
from langchain_agent_skills.sources.fetched.transfer import transfer
from langchain_agent_skills.sources.fetched.tree import TreeSource
from langchain_agent_skills.sources.fetched.unpacking import MAX_BYTES, MAX_FILES, check_limits, unpack
from langchain_agent_skills.sources.fetched.version_cache import VersionCache
from langchain_agent_skills.sources.folder import stamp
from langchain_agent_skills.sources.redaction import public_url

_SUFFIXES = (".skill", ".zip", ".tar.gz", ".tgz", ".tar")
_LOCAL_REFRESH_SECONDS = 1


def is_archive(location: str) -> bool:
    """Tell whether a path or URL is named like an archive, and is not a folder."""
    return location.lower().endswith(_SUFFIXES) and not os.path.isdir(location)


class ArchiveSource(TreeSource):
    """Every skill in one zip or tar file. The skills may read and run the archive's other files.

    Args:
        location: A path, or any URL that fsspec opens. A URL needs the `remote` extra.
        sha256: The archive's digest. Other content is refused, and a cached copy needs no network.
        storage_options: Passed to the fsspec file system, as in `{"headers": {"Authorization": token}}`.
        refresh: The seconds between checks of a URL. A local file is checked every second.
        timeout: The most seconds that a download may take.
        max_bytes: The most that the archive may hold, packed or unpacked.
        max_files: The most files and folders that it may hold.

    Raises:
        SourceError: There is no file at a local `location`.
        ConfigurationError: `sha256` is malformed, or the `remote` extra is missing.

    Example:
        ```python
        toolkit = SkillToolkit(ArchiveSource("https://example.com/skills.zip", sha256=digest))
        ```
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        sha256: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        refresh: float = 300,
        timeout: float = 60,
        max_bytes: int = MAX_BYTES,
        max_files: int = MAX_FILES,
    ) -> None:
        url = os.fspath(location)
        self._sha256 = _checked_digest(sha256)
        self._is_local = "://" not in url or url.startswith("file://")
        if self._is_local:
            url = _existing_file(url)
            refresh = min(refresh, _LOCAL_REFRESH_SECONDS)
        else:
            import_extra("fsspec", "remote")
        self._options = dict(storage_options or {})
        self._max_bytes = max_bytes
        self._max_files = max_files
        self._is_pinned = self._sha256 is not None and not self._is_local
        # A signed URL changes, but a digest names its content for good.
        identity = () if self._is_pinned else (url, self._options)
        versions = VersionCache("archive", self._sha256, max_bytes, max_files, *identity)
        super().__init__(public_url(url), versions, refresh=refresh, timeout=timeout, url=url, options=self._options)
        self._version = self._sha256 if self._is_pinned else None
        self._tag: object = None

    def hold(self, version: str, path: str) -> None:
        """Serve only the archive with this digest from now on."""
        self._sha256 = self._sha256 or version  # the application's own digest still holds
        self._version, self._tag = self._sha256, None
        self._is_pinned = not self._is_local
        super().hold(version, path)

    def _patience(self, overdue: float) -> float:
        return math.inf if self._is_local else 0

    def _restore(self) -> Listing | None:
        if self._is_local:
            return None
        return self._cached(self._versions.current())

    def _fetch(self) -> Listing:
        known = self._cached(self._version)
        if known is not None and self._is_pinned:
            return known
        tag = self._current_tag(has_copy=known is not None)
        if known is not None and tag and tag == self._tag:
            return known
        with self._versions.staging(self._timeout) as staging:
            version = self._add_version(staging)
        self._tag, self._version = tag, version
        return self._listing(version)

    def _add_version(self, staging: Path) -> str:
        """Put the archive's present content in the cache, and return its digest."""
        file = staging / "archive"
        self._download(file)
        with file.open("rb") as stream:
            version = hashlib.file_digest(stream, "sha256").hexdigest()
        if self._sha256 not in (None, version):
            raise SourceError(f"Its SHA-256 is {version}, not {self._sha256}.")
        if not self._versions.has(version):
            name = Path(self.origin).name.partition(".")[0]
            unpacked = unpack(file, name, max_files=self._max_files, max_bytes=self._max_bytes)
            self._versions.add(version, unpacked, staging)
        self._versions.set_current(version, staging)
        return version

    def _current_tag(self, has_copy: bool) -> object:
        """Return the origin's own mark of its version, which spares a download while it stays the same."""
        if self._is_local:
            return stamp(self._url)
        if not has_copy:  # the first download is not held up by a second request
            return None
        with contextlib.suppress(Exception):  # the download then says what is wrong
            filesystem, path = self._open()
            details = filesystem.info(path)
            return details.get("ETag") or details.get("etag")
        return None

    def _download(self, file: Path) -> None:
        if self._is_local:
            check_limits(0, os.path.getsize(self._url), 0, self._max_bytes)
            shutil.copyfile(self._url, file)  # so that what is unpacked is what was hashed
            return
        filesystem, path = self._open()
        with transfer(self.origin, timeout=self._timeout, max_bytes=self._max_bytes, show=not self._good) as report:
            hooks = {"report": lambda size, value, **_: report(value, size)}
            filesystem.get_file(path, str(file), callback=import_extra("fsspec", "remote").Callback(hooks=hooks))

    def _open(self) -> tuple[Any, str]:
        """Return the fsspec file system, and the archive's path in it."""
        fsspec = import_extra("fsspec", "remote")
        options = {"skip_instance_cache": True, **self._options}
        if not self._url.startswith(("http://", "https://")):
            filesystem, path = fsspec.url_to_fs(self._url, **options)
            return filesystem, path
        timeout = import_extra("aiohttp", "remote").ClientTimeout(total=self._timeout)
        options["client_kwargs"] = {"timeout": timeout, "trust_env": True, **options.get("client_kwargs", {})}
        # `encoded` sends the URL as given: a signature does not survive being quoted anew.
        filesystem = fsspec.filesystem("http", **{"encoded": True, **options})
        return filesystem, quote(self._url, safe="%/:=&?#+!$,;'@()*[]")


def _checked_digest(sha256: str | None) -> str | None:
    if sha256 is None:
        return None
    digest = sha256.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ConfigurationError("`sha256` must be 64 hexadecimal digits.")
    return digest


def _existing_file(location: str) -> str:
    if location.startswith("file://"):
        location = url2pathname(urlsplit(location).path)
    path = Path(location).expanduser().absolute()
    if not path.is_file():
        raise SourceError(f"There is no archive at {path}.")
    return str(path)
