"""Where backups go and how long they stay."""

from pydantic import Field

from etcdlift.spec.base import Duration, Section


class BackupSpec(Section):
    """Backups and their retention."""

    url: str | None = None
    """A folder on the control machine or an fsspec URL. By default `backups` in the state directory."""
    store: str | None = None
    """The name of a saved backup store block, in place of `url`."""
    keep: int | None = Field(default=None, ge=1)
    """After a new backup, delete all but this many."""
    max_age: Duration | None = None
    """After a new backup, delete those older than this."""
