"""Working tables that are too large for memory."""

import sqlite3


def open_scratch_db(schema: str) -> sqlite3.Connection:
    """SQLite unlinks a nameless database as it opens it, so no stored value outlives the process."""
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(f"PRAGMA page_size=16384; PRAGMA cache_size=-16384; PRAGMA journal_mode=OFF; {schema}")
    return db


def subtree(path: str) -> tuple[str, str, str]:
    """The path itself, and the bounds of all paths under it: '0' is the character after '/'."""
    stem = path.rstrip("/")
    return path, f"{stem}/", f"{stem}0"
