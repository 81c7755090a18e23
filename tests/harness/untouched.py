"""Sees that a block leaves a lab as it was."""

from contextlib import contextmanager

from tests.harness.members import config_files


def _seen(lab):
    kept = [*lab.folder.glob("state/reports/*"), *lab.folder.glob("state/journal*"), lab.cluster_file]
    kept += lab.folder.glob("state/backups/*/manifest.json")
    kept += [host.state_dir / name for host in lab.all_hosts for name in ("journal.json", "lock", "guard")]
    files = {path: path.read_bytes() for path in kept if path.exists()}
    # Taking the lock and giving it back changes this time. So does a first scratch folder, which is allowed.
    folders = [host.state_dir for host in lab.all_hosts if (host.state_dir / "scratch").exists()]
    times = {folder: folder.stat().st_mtime_ns for folder in folders}
    return files | config_files(lab) | {host.name: host.pid() for host in lab.all_hosts}, times


@contextmanager
def untouched(lab):
    """No lock is taken, no journal, report, backup or config is written, and no member restarts."""
    before, times = _seen(lab)
    yield
    after, later = _seen(lab)
    assert after == before
    assert times.items() <= later.items()
