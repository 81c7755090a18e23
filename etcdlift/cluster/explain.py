"""Completes an error with the state that the run left and the command to run next."""

from etcdlift.cluster.session import Session
from etcdlift.errors import LiftError


def explain(session: Session, error: LiftError) -> None:
    error.changed = session.changed
    if not (session.recorded and any(change.kind != "backup" for change in session.run.changes)):
        error.state = error.state or "nothing was changed"
        error.advice = error.advice or "run the same command again once the cause is gone"
        return
    run = session.run
    facts = [error.state] if error.state else []
    if session.clients_down or (run.flow == "upgrade" and session.journal.migration):
        facts.append(_clients(session))
    if run.unfinished:
        facts.append("unfinished: " + ", ".join(map(str, run.unfinished)))
    error.state = "; ".join([*facts, f"run {run.id} is open"])
    undo = "" if run.flow == "rollback" else ", or `etcdlift rollback` to undo it"
    way_on = f"run `etcdlift {run.flow}` again to resume{undo}"
    error.advice = f"{error.advice}. Otherwise {way_on}" if error.advice else way_on
    error.details["run"] = run.id


def _clients(session: Session) -> str:
    if session.clients_down:
        return "THE CLIENTS MAY BE STOPPED"
    return "the clients are on v3" if session.journal.cut_over else "the clients are on v2, which is whole"
