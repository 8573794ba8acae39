"""Answers by content key, in SQLite. A cache that fails costs time and nothing else."""

import json
import os
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash
from platformdirs import user_cache_path

_SCHEMA = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS answers (
    key BLOB PRIMARY KEY, model TEXT, value TEXT, checksum BLOB
) WITHOUT ROWID;
"""
_KEYS_PER_QUERY = 900


def cache_path() -> Path:
    folder = os.environ.get("EVALKIT_CACHE_DIR") or user_cache_path("evalkit")
    return Path(folder).expanduser() / "scores.sqlite"


class Store:
    """With no path, answers last only as long as this object."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._memory: dict[bytes, Any] = {}
        self._connection: sqlite3.Connection | None = None

    def __del__(self) -> None:
        if self._connection:
            self._connection.close()

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        found = {key: self._memory[key] for key in keys if key in self._memory}
        with self._forgiving():
            for start in range(0, len(keys) if self._path else 0, _KEYS_PER_QUERY):
                chunk = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(chunk))
                query = f"SELECT key, value, checksum FROM answers WHERE key IN ({marks})"
                for key, value, checksum in self._connect().execute(query, chunk):
                    # SQLite does not notice a damaged value, which could be a plausible score.
                    if isinstance(value, str) and checksum == _checksum(key, value):
                        found[key] = json.loads(value)
        return found

    def put(self, model: str, answers: dict[bytes, Any]) -> None:
        if self._path and answers:
            texts = {key: json.dumps(answer) for key, answer in answers.items()}
            rows = [(key, model, text, _checksum(key, text)) for key, text in texts.items()]
            with self._forgiving(), self._connect() as connection:
                connection.executemany("REPLACE INTO answers VALUES (?, ?, ?, ?)", rows)
        if not self._path:
            self._memory.update(answers)

    def forget(self, keys: Sequence[bytes]) -> None:
        for key in keys:
            self._memory.pop(key, None)
        if self._path:
            with self._forgiving(), self._connect() as connection:
                connection.executemany("DELETE FROM answers WHERE key = ?", zip(keys))

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            assert self._path
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
            # Two runs that create the file at once race to set WAL, and the loser does not wait.
            with suppress(sqlite3.OperationalError):
                self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.executescript(_SCHEMA)
        return self._connection

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            message = f"The score cache {self._path} is unusable ({error}), so this run does "
            self._path = None
            # Shown, not raised: `-W error` must not turn a slow run into a failed one.
            warnings.showwarning(
                f"{message}without it. `evalkit cache clear` resets it.", UserWarning, __file__, 0
            )


def _checksum(key: bytes, value: str) -> bytes:
    return xxhash.xxh3_64_digest(key + value.encode())


def answers_by_model(path: Path) -> list[tuple[str, int]]:
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT model, count(*) FROM answers GROUP BY model ORDER BY model"
        return connection.execute(query).fetchall()


def clear(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
