from etcdlift.cluster.session import Session
from etcdlift.recovery import resume
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.state.journal import Change
from etcdlift.tasks.step import step


def resume_interrupted(session: Session, approved: bool, ends: list[Change] | None = None) -> None:
    """Comes before preflight, which would otherwise refuse a member that the last attempt left stopped."""
    ends = resume.loose_ends(session.run) if ends is None else ends
    if ends:
        parts = [Lines("Left half done", list(map(str, ends)))]
        session.operator.approve(
            Outcome(f"Pick up the interrupted run {session.journal.run_of(ends[0]).id}.", parts=[*parts]),
            approved,
        )
        _settle(session, ends)


@step("Pick up the interrupted run")
def _settle(session: Session, ends: list[Change]) -> None:
    resume.settle(session, ends)
