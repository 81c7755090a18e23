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
        for change in run["changes"]:
            if wave := change["data"].get(_WAVE_FIELDS.get(change["kind"])):
                migrate_wave(wave)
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
