"""Brings a journal of an older format up to today's, as it is loaded. No other code knows the older forms.

Releases added fields without always raising the format number, so each step goes by what is absent. A fact
that an older journal never held, and that cannot be derived from it, stays None.
"""

from etcdlift.cluster.state.envelope import Body
from etcdlift.names import covers

# By kind of change, the field that holds a wave.
_WAVE_FIELDS = {"swap-data": "migration", "turn-back": "before"}


def migrate_journal(journal: Body, format_number: int) -> Body:
    """Changes a stored journal to today's format, and returns it."""
    if wave := journal.get("migration"):
        migrate_wave(wave)
    for run in journal["runs"]:
        for change in list(run["changes"]):
            if wave := change["data"].get(_WAVE_FIELDS.get(change["kind"])):
                migrate_wave(wave)
            _migrate_outage(journal, run, change)
    return journal


def migrate_wave(wave: Body) -> Body:
    """Adds `on_v2` to a stored wave that has only `left`, and to the waves before it. Returns the wave."""
    if wave.get("previous"):
        migrate_wave(wave["previous"])
    if wave.get("on_v2") is None:
        left = wave.get("left", [])
        roots = [root for root in wave.get("roots", []) if root != "/"]
        moved = [(root, False) for root in roots if any(covers(prefix, root) for prefix in left)]
        wave["on_v2"] = moved + [(prefix, True) for prefix in left]
    return wave


def _migrate_outage(journal: Body, run: Body, change: Body) -> None:
    """Format 3 has one `phase` for all outages. Before it, each kind showed its commit in its own way."""
    data = change["data"]
    if change["kind"] == "move-etcd" and "passed" in data:
        data["passed"] = {change["host"]: data["passed"]}
    elif change["kind"] == "upgrade-etcd":
        _move_outage_to_rollback(journal, run, change)
    elif _was_committed(journal, run, change):
        data["phase"] = "committed"


def _was_committed(journal: Body, run: Body, change: Body) -> bool:
    if change["kind"] == "undo":
        return change["data"].get("running") is not None
    if change["state"] != "started":
        return False
    if change["kind"] == "downtime":
        is_cut_over = bool(journal["migration"] and journal["migration"]["cut_over_at"])
        # A return to v2 takes the wave out of the journal, and may yet put it back.
        return is_cut_over or any(_has_returned(other, run.get("id")) for other in journal["runs"])
    if change["kind"] == "return-downtime":
        return _has_returned(run, change["key"])
    return change["kind"] == "downgrade-outage" and bool(change["data"].get("log_end"))


def _has_returned(rollback: Body, undone_run: str | None) -> bool:
    """Returns whether this run has committed the return to v2 of the run with that id."""
    commit = ("turn-back", undone_run, "done")
    return any((change["kind"], change["key"], change["state"]) == commit for change in rollback["changes"])


def _move_outage_to_rollback(journal: Body, run: Body, upgrade: Body) -> None:
    """A rollback past a hop kept its outage in the first upgrade. Now that is a change in its own run."""
    data = upgrade["data"]
    stopping = data.pop("clients", None)
    committed = data.pop("rewinding", None)
    outage = {name: data.pop(name) for name in ("paused", "passed") if name in data}
    if upgrade["state"] == "undone" or run["state"] not in ("open", "rolling-back"):
        return
    if committed is not None:
        outage |= {"phase": "committed", "running": committed}
    elif stopping is not None:
        outage["running"] = stopping
        outage.setdefault("paused", any(stopping.values()))
    else:
        return
    for rollback in journal["runs"]:
        if rollback["flow"] == "rollback" and rollback["state"] == "open":
            change = {"kind": "restore-before-hop", "key": data["backup"], "state": "started", "data": outage}
            change |= {"number": len(rollback["changes"]), "started": rollback["started"]}
            rollback["changes"].append(change)
