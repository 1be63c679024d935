"""A cache of models' answers in one SQLite file. Each is committed at once, so none is lost."""

import hashlib
import json
import os
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from swm_jax.support.database import connect
from swm_jax.support.errors import SwmError

CACHE_NAME = "label-cache.sqlite"
OUTPUTS_NAME = "outputs-cache.sqlite"  # This file caches the outputs of trained models.
MARK = b"SWMa"
_VERSIONS = (
    "CREATE TABLE answers (key BLOB PRIMARY KEY, value TEXT, settings TEXT) WITHOUT ROWID",
    """ALTER TABLE answers RENAME TO earlier;
    CREATE TABLE answers (
        key BLOB, server TEXT, value TEXT, settings TEXT, PRIMARY KEY (key, server)
    ) WITHOUT ROWID;
    INSERT INTO answers SELECT key, '', value, settings FROM earlier;
    DROP TABLE earlier""",
)
_FIND = """
SELECT value, settings FROM answers WHERE key = :key AND (:any OR server IN (:server, ''))
ORDER BY server = :server DESC, server
"""


class Answer(NamedTuple):
    value: Any  # The value that was read from the reply. The reply's text is not kept.
    settings: dict[str, Any]  # The settings that the model really ran with.


def cache_key(*parts: Any) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()


class AnswerCache:
    """Threads and processes may share a cache. With no path, it is kept only in memory."""

    def __init__(self, path: Path | None, server: str = "", any_server: bool = False) -> None:
        """Two servers may give one name to different models, so each gets only its own answers.

        An answer that was stored with no server is given to every server.
        """
        self.path, self._server, self._any_server = path, server, any_server
        self._lock = threading.Lock()
        try:
            self._db = connect(_source(path), MARK, _VERSIONS)
        except sqlite3.Error as error:
            raise self._error(error) from None
        # In this mode a commit survives a killed process, without waiting for the disk.
        with suppress(sqlite3.OperationalError):  # A read-only file keeps its mode.
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")

    def get(self, key: bytes) -> Answer | None:
        return next(iter(self._find(key, self._any_server)), None)

    def from_all_servers(self, key: bytes) -> list[Answer]:
        return self._find(key, any_server=True)

    def put(self, key: bytes, answer: Answer) -> None:
        row = key, self._server, *map(json.dumps, answer)
        self._execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", row)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _find(self, key: bytes, any_server: bool) -> list[Answer]:
        rows = self._execute(_FIND, {"key": key, "server": self._server, "any": any_server})
        return [Answer(*map(json.loads, row)) for row in rows]

    def _execute(self, statement: str, values: Any) -> Any:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from None

    def _error(self, cause: sqlite3.Error) -> SwmError:
        name = getattr(cause, "sqlite_errorname", "")
        if name.startswith(("SQLITE_READONLY", "SQLITE_AUTH")):
            fault = "This cache is read-only, so a new answer cannot be saved. Make it writable"
        else:
            fault = f"Cannot use this as the cache ({cause}). Check the permissions and free space"
        return SwmError(f"{fault}, or name another file.", file=self.path)


def _source(path: Path | None) -> Path | str | None:
    """Returns the file to open, or for a read-only cache, a URI that says that it will not change.

    Otherwise SQLite needs to make files beside a cache, even to read it. If its log is already
    there, that may hold answers too, so the cache is opened as usual.
    """
    if not (path and path.is_file()) or Path(f"{path}-wal").exists():
        return path
    writable = os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)
    return path if writable else f"{path.resolve().as_uri()}?immutable=1"
