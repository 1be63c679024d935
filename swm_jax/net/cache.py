"""Answers in one SQLite file. Each is committed as it arrives, so a kill loses none."""

import hashlib
import json
import sqlite3
import threading
from pathlib import Path
from typing import Any, NamedTuple

from swm_jax.database import connect
from swm_jax.errors import SwmError

FORMAT_VERSION = 1
CACHE_NAME = "label-cache.sqlite"
OUTPUTS_NAME = "outputs-cache.sqlite"  # Of trained models.
MARK = b"SWMa"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, value TEXT, settings TEXT) WITHOUT ROWID
"""


class Answer(NamedTuple):
    value: Any  # What was read from the reply. The reply's text is not kept.
    settings: dict[str, Any]  # Those that really produced it.


def cache_key(*parts: Any) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()


class AnswerCache:
    """Threads and processes may share one. With no path, it is empty and kept in memory."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lock = threading.Lock()
        try:
            self._db = connect(path, MARK, FORMAT_VERSION, _SCHEMA)
            # A commit then outlives a killed process without waiting for the disk.
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            raise self._error(error) from None

    def get(self, key: bytes) -> Answer | None:
        row = self._execute("SELECT value, settings FROM answers WHERE key = ?", key)
        return Answer(*map(json.loads, row)) if row else None

    def put(self, key: bytes, answer: Answer) -> None:
        self._execute(
            "INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", key, *map(json.dumps, answer)
        )

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _execute(self, statement: str, *values: Any) -> Any:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise self._error(error) from None

    def _error(self, cause: object) -> SwmError:
        return SwmError(
            f"Cannot use this as the cache ({cause}). Check the free space, or name another file.",
            file=self.path,
        )
