"""Ranking by meaning, with each skill's vector cached on disk by content."""

import asyncio
import contextlib
import hashlib
import sqlite3
from collections.abc import Sequence
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from langchain_agent_skills._util.cache import cache_dir
from langchain_agent_skills.skill.model import Skill

Matrix = NDArray[np.float32]
_PROBE = "Which embedding model is this?"
_BATCH = 256


class VectorIndex:
    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        self._model: int | None = None

    async def matrix(self, skills: Sequence[Skill]) -> Matrix:
        """One row of unit length for each skill. Only text that was never seen is sent to the model."""
        if self._model is None:
            self._model = await asyncio.to_thread(_identify, _unit(await self._embeddings.aembed_query(_PROBE)))
        texts = [f"{skill.name}: {skill.description}" for skill in skills]
        keys = [hashlib.sha256(f"{self._model} {text}".encode()).digest() for text in texts]
        vectors = await asyncio.to_thread(_load, keys)
        missing = [(key, text) for key, text in zip(keys, texts, strict=True) if key not in vectors]
        for start in range(0, len(missing), _BATCH):
            batch = dict(missing[start : start + _BATCH])
            embedded = await self._embeddings.aembed_documents(list(batch.values()))
            rows = {key: _unit(vector).tobytes() for key, vector in zip(batch, embedded, strict=True)}
            await asyncio.to_thread(_save, rows)
            vectors |= rows
        return np.stack([np.frombuffer(vectors[key], np.float32) for key in keys])

    async def rank(self, query: str, matrix: Matrix, k: int) -> list[int]:
        """The rows nearest to `query`, best first."""
        similarity = matrix @ _unit(await self._embeddings.aembed_query(query))
        return [int(row) for row in np.argsort(-similarity, kind="stable")[:k]]


def _unit(values: Any) -> Matrix:
    vector = np.asarray(values, np.float32)
    return np.asarray(vector / (np.linalg.norm(vector) or 1), np.float32)


def _connect() -> contextlib.closing[sqlite3.Connection]:
    cache_dir().mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(cache_dir() / "vectors-1.sqlite", timeout=30)
    database.executescript(
        "CREATE TABLE IF NOT EXISTS models (id INTEGER PRIMARY KEY, probe BLOB);"
        "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB);"
    )
    return contextlib.closing(database)


def _identify(probe: Matrix) -> int:
    """`Embeddings` has no name, so a model is known by what it makes of one fixed sentence."""
    with _connect() as database, database:
        for model, stored in database.execute("SELECT id, probe FROM models").fetchall():
            if len(stored) == probe.nbytes and np.frombuffer(stored, np.float32) @ probe > 0.9999:
                return int(model)
        return database.execute("INSERT INTO models (probe) VALUES (?)", [probe.tobytes()]).lastrowid or 0


def _load(keys: list[bytes]) -> dict[bytes, bytes]:
    with _connect() as database:
        return dict(row for key in keys for row in database.execute("SELECT * FROM vectors WHERE key = ?", [key]))


def _save(rows: dict[bytes, bytes]) -> None:
    with _connect() as database, database:
        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows.items())
