"""Working tables that are too large for memory."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from etcdlift.errors import LiftError
from etcdlift.names import to_bytes


class ScratchDb(sqlite3.Connection):
    def column(self, query: str, *values: object) -> Iterator[Any]:
        """Runs a query that selects one column, and yields its values."""
        return (value for (value,) in self.execute(query, values))

    def executemany(self, sql: str, rows: Any, /) -> sqlite3.Cursor:
        try:
            return super().executemany(sql, rows)
        except sqlite3.OperationalError as error:
            raise LiftError(
                f"could not keep a working copy of v2 on the control machine: {error}",
                advice="free space in /var/tmp, or point SQLITE_TMPDIR at a folder with room for it",
            ) from None


def open_scratch_db(schema: str) -> ScratchDb:
    """Returns a temporary database. SQLite unlinks its file at once, so nothing outlives the process."""
    db = sqlite3.connect("", check_same_thread=False, factory=ScratchDb)
    db.executescript(f"PRAGMA page_size=16384; PRAGMA cache_size=-16384; PRAGMA journal_mode=OFF; {schema}")
    return db


def subtree(path: str) -> tuple[bytes, bytes, bytes]:
    """Returns the path, and the bounds of all paths under it: '0' is the character after '/'."""
    stem = to_bytes(path.rstrip("/"))
    return to_bytes(path), stem + b"/", stem + b"0"
