"""The files that a Python index lists for a name, and what an archive says that it needs. Nothing in one is run."""

import configparser
import email
import html
import json
import re
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Any, BinaryIO
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

JSON = "application/vnd.pypi.simple.v1+json"
_FILE_NAME = re.compile(r"([A-Za-z0-9][\w.-]*?)-(\d[^-]*?)(?:-.+\.whl|\.tar\.gz|\.tgz|\.tar\.bz2|\.zip)", re.ASCII)
_SAYS_WHAT_IT_NEEDS = re.compile(
    r"[^/]+\.dist-info/METADATA|[^/]+/(PKG-INFO|pyproject\.toml|setup\.cfg|([^/]+/)?[^/]+\.egg-info/requires\.txt)"
)
_LONGEST_METADATA = 8 * 2**20
_KEPT = ("requires-python", "yanked", "size", "upload-time")
_DEFAULT_BUILDERS = ("setuptools", "wheel")
# Backends ask for these while they build, so no file names them.
_ASKED_FOR_BY = {
    "setuptools": ("wheel",),
    "meson-python": ("ninja", "patchelf"),
    "scikit-build-core": ("cmake", "ninja"),
    "hatchling": ("editables",),
}

File = dict[str, Any]
"""One file, as the JSON form of the simple API describes it."""


@dataclass(frozen=True)
class Need:
    """One dependency."""

    name: str
    extras: frozenset[str]
    """Those of its own extras that are asked for."""
    only_for: frozenset[str]
    """The extras of the dependent that bring it in. It is always needed if there are none."""


def name_and_version(file_name: str) -> tuple[str, str] | None:
    """Return what the name of a wheel or a source archive says."""
    found = _FILE_NAME.fullmatch(file_name)
    return (canonicalize_name(found[1]), found[2]) if found else None


def files_on(page: bytes, content_type: str, url: str) -> list[File]:
    """Read a page of an index, in either form. Raises `ValueError`, `KeyError` or `TypeError` if it is neither."""
    if "json" not in content_type:
        links = _Links(url)
        links.feed(page.decode("utf-8", "replace"))
        return links.files
    files = []
    for entry in json.loads(page)["files"]:
        file = {key: entry[key] for key in _KEPT if entry.get(key) is not None}
        file |= {"filename": entry["filename"], "url": urldefrag(urljoin(url, entry["url"])).url}
        file |= {"hashes": entry.get("hashes") or {}, "core-metadata": entry.get("core-metadata") or False}
        files.append(file)
    return files


def page_of(name: str, files: list[File], accept: str) -> tuple[bytes, str]:
    """Return a page that lists these files, and its type."""
    if JSON in accept:
        return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files}).encode(), JSON
    lines = ["<!DOCTYPE html>"]
    for file in files:
        digest = file["hashes"].get("sha256")
        attributes = {"href": file["url"] + (f"#sha256={digest}" if digest else "")}
        attributes |= {f"data-{key}": file[key] for key in ("requires-python", "yanked") if file.get(key)}
        written = " ".join(f'{key}="{html.escape(str(value))}"' for key, value in attributes.items())
        lines.append(f"<a {written}>{html.escape(file['filename'])}</a>")
    return "\n".join(lines).encode(), "text/html"


def needs_in(file: BinaryIO, file_name: str) -> set[Need]:
    """Return what an archive, or a file of metadata, needs to be built and to run. The file keeps its place."""
    start = file.tell()
    lines: list[str] = [] if file_name.endswith((".whl", ".metadata")) else [*_DEFAULT_BUILDERS]
    with suppress(OSError, EOFError, RuntimeError, zlib.error, tarfile.TarError, zipfile.BadZipFile):
        for name, content in _texts_in(file, file_name):
            with suppress(ValueError, TypeError, AttributeError, configparser.Error):
                lines += _requirements_in(name.rpartition("/")[2], content.decode("utf-8", "replace"))
    file.seek(start)
    needs = {need for line in lines if (need := _need(line))}
    if not file_name.endswith((".whl", ".metadata")):
        asked = [name for need in needs for name in _ASKED_FOR_BY.get(need.name, ())]
        needs |= {Need(name, frozenset(), frozenset()) for name in asked}
    return needs


class _Links(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._base = url
        self.files: list[File] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if not (target := given.get("href")):
            return
        url, fragment = urldefrag(urljoin(self._base, target))
        if tag == "base":
            self._base = url
        if tag != "a":
            return
        file: File = {
            "filename": unquote(urlsplit(url).path.rpartition("/")[2]),
            "url": url,
            "hashes": _hashes(fragment),
        }
        if metadata := given.get("data-core-metadata") or given.get("data-dist-info-metadata"):
            file["core-metadata"] = _hashes(metadata) or metadata == "true"
        if "data-yanked" in given:
            file["yanked"] = given["data-yanked"] or True
        file |= {key: given[f"data-{key}"] for key in ("requires-python", "upload-time") if given.get(f"data-{key}")}
        self.files.append(file)


def _hashes(text: str) -> dict[str, str]:
    found = re.fullmatch(r"(md5|sha\d+)=([0-9a-fA-F]+)", text)
    return {found[1]: found[2]} if found else {}


def _texts_in(file: BinaryIO, file_name: str) -> Iterator[tuple[str, bytes]]:
    if file_name.endswith(".metadata"):
        yield "METADATA", file.read(_LONGEST_METADATA)
    elif file_name.endswith((".whl", ".zip")):
        with zipfile.ZipFile(file) as archive:
            for name in filter(_SAYS_WHAT_IT_NEEDS.fullmatch, archive.namelist()):
                if file_name.endswith(".zip") or name.endswith("/METADATA"):
                    with archive.open(name) as member:
                        yield name, member.read(_LONGEST_METADATA)
    else:
        with tarfile.open(fileobj=file, mode="r|*") as tar:
            for entry in tar:
                if entry.isfile() and _SAYS_WHAT_IT_NEEDS.fullmatch(entry.name) and (content := tar.extractfile(entry)):
                    yield entry.name, content.read(_LONGEST_METADATA)


def _requirements_in(file_name: str, text: str) -> list[str]:
    if file_name == "pyproject.toml":
        table = tomllib.loads(text)
        return [*table.get("build-system", {}).get("requires", ()), *table.get("project", {}).get("dependencies", ())]
    if file_name == "setup.cfg":
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(text)
        lists = [parser.get("options", key, fallback="") for key in ("setup_requires", "install_requires")]
        return "\n".join(lists).splitlines()
    if file_name == "requires.txt":  # under headings of the form [extra:marker]
        lines, extra = [], ""
        for line in text.splitlines():
            if line.startswith("["):
                extra = line.strip("[] ").partition(":")[0]
            else:
                lines.append(f"{line}; extra == '{extra}'" if extra else line)
        return lines
    return [str(line) for line in email.message_from_string(text).get_all("Requires-Dist", [])]


def _need(line: object) -> Need | None:
    """Read a requirement. It counts on every platform, because a lock file is made for all of them."""
    try:
        wanted = Requirement(str(line).strip())
    except (ValueError, RecursionError):
        return None
    if wanted.url:
        return None
    only_for = re.findall(r'extra == "([^"]+)"', str(wanted.marker))
    extras = frozenset(map(canonicalize_name, wanted.extras))
    return Need(canonicalize_name(wanted.name), extras, frozenset(map(canonicalize_name, only_for)))
