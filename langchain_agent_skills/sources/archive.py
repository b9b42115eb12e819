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
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.sources.remote import RemoteSource, import_extra, public_url
from langchain_agent_skills.sources.scan import stamp
from langchain_agent_skills.sources.transfer import transfer
from langchain_agent_skills.sources.unpack import MAX_BYTES, MAX_FILES, check_limits, unpack
from langchain_agent_skills.sources.version_cache import VersionCache

_SUFFIXES = (".skill", ".zip", ".tar.gz", ".tgz", ".tar")


def is_archive(location: str) -> bool:
    """Whether a path or URL is named like an archive, and is not a folder."""
    return location.lower().endswith(_SUFFIXES) and not os.path.isdir(location)


class ArchiveSource(RemoteSource):
    """Every skill in one archive. With `sha256`, other content is refused and a cached copy needs no network."""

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
        self._sha256 = None if sha256 is None else sha256.strip().lower().removeprefix("sha256:")
        if self._sha256 is not None and not re.fullmatch(r"[0-9a-f]{64}", self._sha256):
            raise ConfigurationError("`sha256` must be 64 hexadecimal digits.")
        self._is_local = "://" not in url or url.startswith("file://")
        if self._is_local:
            path = url2pathname(urlsplit(url).path) if "://" in url else url
            url, refresh = str(Path(path).expanduser().absolute()), min(refresh, 1)
            if not os.path.isfile(url):
                raise SourceError(f"There is no archive at {url}.")
        else:
            import_extra("fsspec", "remote")
        self._options = dict(storage_options or {})
        super().__init__(public_url(url), refresh=refresh, timeout=timeout, url=url, options=self._options)
        self._max_bytes, self._max_files = max_bytes, max_files
        self._is_pinned = bool(self._sha256) and not self._is_local
        # A signed URL changes, but a digest names its content for good.
        identity = () if self._is_pinned else (url, self._options)
        self._versions = VersionCache("archive", self._sha256, max_bytes, max_files, *identity)
        self._tag: object = None
        self._version: str | None = None

    def _patience(self, overdue: float) -> float:
        return math.inf if self._is_local else 0

    def _restore(self) -> Listing | None:
        return None if self._is_local else self._versions.find(self._versions.current(), self.origin)

    def _fetch(self) -> Listing:
        known = self._versions.find(self._sha256 if self._is_pinned else self._version, self.origin)
        if known is not None and self._is_pinned:
            return known
        tag = stamp(self._url) if self._is_local else None if known is None else self._remote_tag()
        if known is not None and tag and tag == self._tag:
            return known
        with self._versions.staging(self._timeout) as staging:
            file = staging / "archive"
            if self._is_local:
                check_limits(0, os.path.getsize(self._url), 0, self._max_bytes)
                shutil.copyfile(self._url, file)  # so that what is unpacked is what was hashed
            else:
                self._download(file)
            with file.open("rb") as stream:
                version = hashlib.file_digest(stream, "sha256").hexdigest()
            if self._sha256 not in (None, version):
                raise SourceError(f"Its SHA-256 is {version}, not {self._sha256}.")
            if not self._versions.has(version):
                name = Path(self.origin).name.partition(".")[0]
                self._versions.add(version, unpack(file, name, max_files=self._max_files, max_bytes=self._max_bytes))
            self._versions.set_current(version, staging)
        self._tag, self._version = tag, version
        return self._versions.listing(version, self.origin)

    def _open(self) -> tuple[Any, str]:
        fsspec = import_extra("fsspec", "remote")
        options = {"skip_instance_cache": True, **self._options}
        if not self._url.startswith(("http://", "https://")):
            filesystem, path = fsspec.url_to_fs(self._url, **options)
            return filesystem, path
        timeout = import_extra("aiohttp", "remote").ClientTimeout(total=self._timeout)
        options["client_kwargs"] = {"timeout": timeout, "trust_env": True, **options.get("client_kwargs", {})}
        # `encoded` sends the URL as given: a signature does not survive being quoted anew.
        return fsspec.filesystem("http", **{"encoded": True, **options}), quote(self._url, "%/:=&?#+!$,;'@()*[]")

    def _remote_tag(self) -> object:
        """The origin's own mark of its version, which spares a download while it stays the same."""
        with contextlib.suppress(Exception):  # the download then says what is wrong
            filesystem, path = self._open()
            details = filesystem.info(path)
            return details.get("ETag") or details.get("etag")
        return None

    def _download(self, file: Path) -> None:
        filesystem, path = self._open()
        with transfer(self.origin, timeout=self._timeout, max_bytes=self._max_bytes, show=not self._good) as report:
            hooks = {"report": lambda size, value, **_: report(value, size)}
            filesystem.get_file(path, str(file), callback=import_extra("fsspec", "remote").Callback(hooks=hooks))
