"""Ties a run to its prefixes and its source, so that running it again resumes it."""

from collections.abc import Sequence

from etcdlift.base import Refused
from etcdlift.operations.prefix import words
from etcdlift.operations.prefix.change import RestoreKeys
from etcdlift.operations.prefix.past import Source
from etcdlift.operations.prefix.plan import PrefixPlan, make_plan
from etcdlift.operations.prefix.since import Point
from etcdlift.run.run import Run

_PLANNED = "planned"  # in the run's target: by command line, the point at which its plan began


def begun(run: Run, prefixes: Sequence[str], source: Source) -> RestoreKeys | None:
    """Returns the change that an earlier attempt began. Raises Refused if this command asks for another."""
    change = run.record.find(RestoreKeys)
    if change and (set(prefixes) != set(change.prefixes) or source.asked not in ("latest", *change.names)):
        raise Refused(
            f"run {run.record.id} restores other keys, or from another source, and has not ended",
            advice=f"finish it with `etcdlift {run.record.command}`, or undo it with `etcdlift rollback`",
        )
    return change


def plan(run: Run, prefixes: Sequence[str], source: Source) -> PrefixPlan:
    with source.open() as past:
        earlier = run.record.target.get(_PLANNED, {}).get(words.command(past.argument, sorted(prefixes)))
        return make_plan(run, prefixes, past, Point(**earlier) if earlier else None)


def tie_run_to(run: Run, approved: PrefixPlan) -> None:
    """The journal gets this with the run's first change, which is its backup."""
    command = words.command(approved.argument, sorted(approved.prefixes))
    run.record.command = command
    run.record.target[_PLANNED] = {command: approved.point.model_dump()}


def new_change(approved: PrefixPlan, source: Source, backup: str) -> RestoreKeys:
    return RestoreKeys(
        prefixes=approved.prefixes,
        source=approved.source,
        names=[approved.argument, source.asked],
        backup=backup,
        point=approved.point,
        ended_keys=approved.tally.total("ended"),
        held_keys=approved.tally.total("held"),
        notes=words.notes(approved),
    )
