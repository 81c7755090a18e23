from etcdlift.cluster.session import Session
from etcdlift.recovery import resume
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.tasks.step import step


def resume_interrupted(session: Session, approved: bool) -> None:
    """Comes before preflight, which would otherwise refuse a member that the last attempt left stopped."""
    if ends := resume.loose_ends(session.run):
        parts = [Lines("Left half done", list(map(str, ends)))]
        session.operator.approve(Outcome(f"Resume run {session.run.id}.", parts=[*parts]), approved)
        _settle(session)


@step("Pick up the interrupted run")
def _settle(session: Session) -> None:
    resume.settle(session, session.run)
