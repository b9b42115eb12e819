"""The stored format: how skills are written to a store as items, and read back. Every function blocks."""

import base64
import contextlib
import io
import re
import time
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.store.base import BaseStore, Item

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.fetched import safe_parts

FORMAT = 2
SAVED_FORMAT = 3
"""That of a skill which an agent saved. A release that would give it grants cannot read it."""
MAX_SKILL_BYTES = 64 * 2**20
Namespace = tuple[str, ...]

_INDEX = "skill-index"
_CONTENT = "skill-content"
_ERASURES = ("skills", "skill-erasures")
_LATEST = "latest"
_PAGE = 10_000
_CONTENT_PAGE = 16  # each may be 85 MB
_SEARCH_ATTEMPTS = 5


def escape(text: str) -> str:
    """Percent-encode what stores refuse: NUL, and the dots of a tenant such as `ann@example.com`."""
    return re.sub(r"[%.\0]", lambda found: f"%{ord(found[0]):02X}", text)


def zipped(files: Mapping[str, bytes]) -> bytes:
    """Pack a skill's files.

    Raises:
        SourceError: A name leads out of the skill.
    """
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr("/".join(safe_parts(name)), data)
    return packed.getvalue()


@dataclass(frozen=True)
class Library:
    """The skills in one namespace. A skill's `key` is its escaped name.

    A content item is never overwritten. The small index item names the one that counts, so a single write
    switches every reader from the old version to the new.
    """

    store: BaseStore
    namespace: Namespace

    def write(self, key: str, archive: bytes, *, by_agent: bool = False) -> None:
        """Add or replace a skill. What an agent saved stays behind as an earlier version.

        Raises:
            SourceError: An agent would replace a skill that was put.
        """
        replaced = self.index_item(key)
        if by_agent and replaced is not None and not is_saved(replaced):
            raise SourceError("That name belongs to another skill. Choose another.")
        index = {"format": SAVED_FORMAT if by_agent else FORMAT, "revision": uuid.uuid4().hex}
        content = {"format": index["format"], "name": key, "zip": base64.b64encode(archive).decode()}
        if by_agent:
            content["time"] = time.time()
        self.store.put((*self.namespace, _CONTENT), _content_key(key, index), content, index=False, ttl=None)
        self.store.put((*self.namespace, _INDEX), key, index, index=False, ttl=None)
        if replaced is not None and not is_saved(replaced):
            self.store.delete((*self.namespace, _CONTENT), _content_key(key, replaced))

    def saved_versions(self, key: str) -> list[bytes]:
        """Return the zip file of each version that an agent saved, oldest first."""
        found = _items(self.store, (*self.namespace, _CONTENT), _CONTENT_PAGE, {"name": key})
        contents = [item.value for item in found if is_saved(item.value)]
        return [archive_in(content) for content in sorted(contents, key=lambda content: content["time"])]

    def delete(self, key: str) -> None:
        """Remove a skill, with its earlier versions and any content that an interrupted `write` left."""
        self.store.delete((*self.namespace, _INDEX), key)
        contents = _keys(self.store, (*self.namespace, _CONTENT), {"name": key})
        for content_key in [key, *(found for found in contents if found.startswith(f"{key}."))]:
            self.store.delete((*self.namespace, _CONTENT), content_key)

    def delete_all(self) -> None:
        """Remove every skill."""
        for kind in (_INDEX, _CONTENT):
            for key in _keys(self.store, (*self.namespace, kind)):
                self.store.delete((*self.namespace, kind), key)

    def index(self) -> dict[str, dict[str, Any]]:
        """Return every index item by key. A write between two pages can hide one."""
        return _values(self.store, (*self.namespace, _INDEX))

    def index_item(self, key: str) -> dict[str, Any] | None:
        """Return a skill's index item, which changes at each write, or None if there is no such skill."""
        item = self.store.get((*self.namespace, _INDEX), key)
        return item.value if item else None

    def read(self, key: str, index: dict[str, Any]) -> dict[str, Any] | None:
        """Return the content item that `index` names, or None if it has been replaced or deleted since."""
        item = self.store.get((*self.namespace, _CONTENT), _content_key(key, index))
        return item.value if item else None


def is_saved(item: dict[str, Any]) -> bool:
    """Tell whether an item is of a skill that an agent saved."""
    return item.get("format") == SAVED_FORMAT


def archive_in(content: dict[str, Any]) -> bytes:
    """Return the zip file in a content item."""
    check_format(content)
    return base64.b64decode(content["zip"])


def check_format(item: dict[str, Any]) -> None:
    """Raise `SourceError` for an item that a later release wrote."""
    if item.get("format") not in (1, FORMAT, SAVED_FORMAT):
        raise SourceError(f"Its format is {item.get('format')!r}, and this version reads 1 to {SAVED_FORMAT}.")


def record_erasure(store: BaseStore, tenant_hash: str) -> None:
    """Tell every worker that a tenant was erased, without naming it."""
    value = {"format": FORMAT, "revision": uuid.uuid4().hex}
    for key in (tenant_hash, _LATEST):
        store.put(_ERASURES, key, value, index=False, ttl=None)


def latest_erasure(store: BaseStore) -> str | None:
    """Return a value that changes at each erasure."""
    item = store.get(_ERASURES, _LATEST)
    return str(item.value.get("revision")) if item else None


def erasures(store: BaseStore) -> set[tuple[str, str]]:
    """Return the hash of each erased tenant, with a value that changes if it is erased again."""
    return {(key, str(value.get("revision"))) for key, value in _values(store, _ERASURES).items() if key != _LATEST}


def _content_key(key: str, index: dict[str, Any]) -> str:
    if index.get("format") == 1:
        return key
    return f"{key}.{index.get('revision')}"  # an escaped name has no dot


def _values(store: BaseStore, namespace: Namespace) -> dict[str, dict[str, Any]]:
    return {item.key: item.value for item in _items(store, namespace, _PAGE)}


def _keys(store: BaseStore, namespace: Namespace, where: dict[str, Any] | None = None) -> list[str]:
    return [item.key for item in _items(store, namespace, _CONTENT_PAGE, where)]


def _items(store: BaseStore, namespace: Namespace, limit: int, where: dict[str, Any] | None = None) -> Iterator[Item]:
    offset = 0
    # Only an empty page is the last, since a store may cap the limit.
    while page := _search(store, namespace, filter=where, limit=limit, offset=offset):
        yield from (item for item in page if tuple(item.namespace) == namespace)  # a search is by prefix
        offset += len(page)


def _search(store: BaseStore, namespace: Namespace, **options: Any) -> Sequence[Item]:
    for _ in range(_SEARCH_ATTEMPTS - 1):
        with contextlib.suppress(RuntimeError):  # `InMemoryStore` walks a dict that another thread may be adding to
            return store.search(namespace, **options)
    return store.search(namespace, **options)
