"""Words what a rollback has discarded."""

from etcdlift.report.outcome import Lines, Outcome


def discarded_data(backups: list[str], access: list[str]) -> Outcome:
    """Names the backups that have the discarded writes, and says how access has changed."""
    outcome = Outcome(data={"discarded_writes_backups": backups, "access_changes": access})
    if backups:
        outcome.parts.append(Lines("The discarded writes are in", backups))
    if access:
        outcome.parts.append(Lines("Access has changed", access, "lead"))
    return outcome
