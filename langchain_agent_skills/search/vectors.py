"""Ranking by meaning, with each skill's vector cached on disk by content."""

import asyncio
import contextlib
import hashlib
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from langchain_agent_skills._util import LRU, cache_dir, with_progress
from langchain_agent_skills.skill import Listing, Skill

Matrix = NDArray[np.float32]
_PROBE = "Which embedding model is this?"
_BATCH = 256


class VectorIndex:
    """An `Index` of embeddings. Only text that was never seen is sent to the model."""

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        self._model: int | None = None
        self._vectors: LRU[bytes] = LRU(50_000)
        # Few, because a matrix for each tenant would take gigabytes. Making one costs less than embedding a query.
        self._matrices: LRU[Matrix] = LRU(8)

    async def rank(self, listing: Listing, query: str, k: int) -> list[Skill]:
        """Return the `k` skills nearest to `query`."""
        skills = listing.for_model.values()
        matrix = self._matrices.get(weakref.ref(listing))
        if matrix is None:
            matrix = self._matrices.put(weakref.ref(listing), await self._matrix(skills))
        similarity = matrix @ _unit(await self._embeddings.aembed_query(query))
        return [skills[row] for row in np.argsort(-similarity, kind="stable")[:k]]

    async def _matrix(self, skills: Sequence[Skill]) -> Matrix:
        """Return one row of unit length for each skill."""
        if self._model is None:
            self._model = await asyncio.to_thread(_identify, _unit(await self._embeddings.aembed_query(_PROBE)))
        keys, vectors = await asyncio.to_thread(self._known, skills)
        missing = {key: skill for key, skill in zip(keys, skills, strict=True) if key not in vectors}
        batch: dict[bytes, Skill] = {}
        for number, key in enumerate(with_progress(missing, "Embedding skills"), 1):
            batch[key] = missing[key]
            if len(batch) == _BATCH or number == len(missing):
                vectors |= await self._embed(batch)
                batch = {}
        return np.frombuffer(b"".join(map(vectors.__getitem__, keys)), np.float32).reshape(len(keys), -1)

    def _known(self, skills: Sequence[Skill]) -> tuple[list[bytes], dict[bytes, bytes]]:
        keys = [hashlib.sha256(f"{self._model} {_text(skill)}".encode()).digest() for skill in skills]
        vectors = {key: vector for key in keys if (vector := self._vectors.get(key))}
        for key, vector in _load([key for key in keys if key not in vectors]).items():
            vectors[key] = self._vectors.put(key, vector)
        return keys, vectors

    async def _embed(self, skills: dict[bytes, Skill]) -> dict[bytes, bytes]:
        embedded = await self._embeddings.aembed_documents([_text(skill) for skill in skills.values()])
        rows = {key: self._vectors.put(key, _unit(row).tobytes()) for key, row in zip(skills, embedded, strict=True)}
        # A tenant's vectors stay off the disk, so that an erase leaves nothing behind.
        lasting = {key: row for key, row in rows.items() if skills[key].tenant is None}
        if lasting and self._model:
            await asyncio.to_thread(_save, lasting)
        return rows


def _text(skill: Skill) -> str:
    return f"{skill.name}: {skill.summary}"


def _unit(values: Any) -> Matrix:
    vector = np.asarray(values, np.float32)
    return np.asarray(vector / (np.linalg.norm(vector) or 1), np.float32)


@contextlib.contextmanager
def _cache_faults_ignored() -> Iterator[None]:
    """A cache that cannot be used only costs time. A damaged one is removed, so that the next process starts anew."""
    try:
        yield
    except (OSError, sqlite3.OperationalError):  # read-only, full or locked
        pass
    except sqlite3.DatabaseError:
        with contextlib.suppress(OSError):
            (cache_dir() / "vectors-1.sqlite").unlink()


def _connect() -> contextlib.closing[sqlite3.Connection]:
    cache_dir().mkdir(parents=True, exist_ok=True)
    return contextlib.closing(sqlite3.connect(cache_dir() / "vectors-1.sqlite", timeout=30))


def _identify(probe: Matrix) -> int:
    """Return the model's number in the cache, or 0. It has no name, so it is known by what it makes of a sentence."""
    with _cache_faults_ignored(), _connect() as database, database:
        database.executescript(
            "CREATE TABLE IF NOT EXISTS models (id INTEGER PRIMARY KEY, probe BLOB);"
            "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB);"
        )
        for model, stored in database.execute("SELECT id, probe FROM models").fetchall():
            if len(stored) == probe.nbytes and np.frombuffer(stored, np.float32) @ probe > 0.9999:
                return int(model)
        # By content, not by count: after the cache is deleted, a running process must not take another's number.
        model = int.from_bytes(hashlib.sha256(probe.tobytes()).digest()[:7])
        database.execute("INSERT INTO models VALUES (?, ?)", [model, probe.tobytes()])
        return model
    return 0


def _load(keys: list[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    with _cache_faults_ignored(), _connect() as database:
        for key in keys:
            found.update(database.execute("SELECT * FROM vectors WHERE key = ?", [key]))
    return found


def _save(rows: dict[bytes, bytes]) -> None:
    with _cache_faults_ignored(), _connect() as database, database:
        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows.items())
