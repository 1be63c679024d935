"""Opens this package's SQLite files, and upgrades those that an earlier release wrote."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from swm_jax.support.files import check_version

_IDENTITY = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""


def connect(
    path: Path | str | None, mark: bytes, steps: Sequence[str], read_only: bool = False
) -> sqlite3.Connection:
    """Opens or creates a database, and brings it up to the latest version.

    `steps[n]` is the SQL that upgrades a file from version n, and a new file has version 0.
    `mark` is four bytes, stored in the file, that tell this kind of database from any other.
    With `read_only`, the file is neither created nor upgraded. A string is taken as a URI.
    """
    # Even a reader asks to write where it may, since only then can it undo a killed writer's work.
    db = _open(
        f"{path.resolve().as_uri()}?mode=rw" if isinstance(path, Path) and read_only else path
    )
    try:
        application, version, tables = db.execute(_IDENTITY).fetchone()
        # A writer locks readers out once it writes to the file, so put that off until it commits.
        # Write-ahead logging would also do, but then copying or replacing the file can lose data.
        db.execute("PRAGMA cache_spill = OFF")
        if tables and application != int.from_bytes(mark):
            raise sqlite3.DatabaseError("it is some other database")
        if tables and not 0 < version < len(steps):
            check_version(version, len(steps), path)
            return db
        try:
            if not read_only:
                _upgrade(db, mark, steps)
                # Vacuuming needs room, and nothing depends on it.
                with suppress(sqlite3.OperationalError):
                    db.execute("VACUUM")
                return db
        except sqlite3.OperationalError as error:
            if not (tables and error.sqlite_errorname.startswith("SQLITE_READONLY")):
                raise
        # An old file that is read-only is upgraded as a copy in memory, which refuses writes.
        db.backup(copy := _open(None))
        db.close()
        _upgrade(db := copy, mark, steps)
        db.set_authorizer(_only_temporary_writes)
    except BaseException:
        db.close()
        raise
    return db


def _open(file: Path | str | None) -> sqlite3.Connection:
    settings: dict[str, Any] = {"uri": True} if isinstance(file, str) else {}
    if not isinstance(file, Path):  # A server's threads share these, but must share no statement.
        settings["cached_statements"] = 0
    return sqlite3.connect(
        file or ":memory:", timeout=60, isolation_level=None, check_same_thread=False, **settings
    )


def _upgrade(db: sqlite3.Connection, mark: bytes, steps: Sequence[str]) -> None:
    db.execute("BEGIN IMMEDIATE")
    with db:
        # Read the version again under the lock, since another process may have upgraded the file.
        _, version, tables = db.execute(_IDENTITY).fetchone()
        for statement in ";".join(steps[version if tables else 0 :]).split(";"):
            db.execute(statement)
        db.execute(f"PRAGMA application_id = {int.from_bytes(mark)}")
        db.execute(f"PRAGMA user_version = {len(steps)}")


def _only_temporary_writes(
    action: int, table: str | None, _: object, database: str | None, __: object
) -> int:
    is_write = action == sqlite3.SQLITE_INSERT and database == "main" and table != "sqlite_master"
    return sqlite3.SQLITE_DENY if is_write else sqlite3.SQLITE_OK
