"""Completes an error with the state that the hosts show, and the command to run next."""

from collections.abc import Sequence

from etcdlift.base import LiftError, attempt_each, counted
from etcdlift.cluster import Client, Member, has_quorum
from etcdlift.errors import WHEN_REPAIRED
from etcdlift.run.hooks_due import due_in_words
from etcdlift.run.run import Change, Run
from etcdlift.run.stop_writers import WouldHarm, discarded


def explain(run: Run, error: LiftError) -> None:
    """Adds what the hosts show now to the error's state, and how to resume to its advice."""
    error.changed = run.changed
    record = run.record
    begun = run.recorded and any(change.changes_cluster for change in record.changes)
    half_done = run.cluster.journal_is_read and any(other.unfinished for other in run.journal.open_runs)
    facts = [error.state] if error.state else []
    if not (facts or begun or run.changed):
        facts.append("nothing was changed")
    if begun or run.changed or half_done:
        lacks_quorum = _describe_members(run.members, facts)
        lacks_clients = _describe_clients(run, facts)
        error.outage = lacks_quorum or lacks_clients
    if record.policy.undoes_runs and run.changed and (lost := discarded(record)):
        facts.append(f"the rollback discards {counted(lost, 'revision')} that clients wrote")
    if begun and record.state == "open":
        if record.unfinished:
            facts.append("unfinished: " + ", ".join(map(str, record.unfinished)))
        facts.append(f"run {record.id} is open")
        way_on = f"run `etcdlift {record.command}` again to resume"
        is_final = any(isinstance(change, Change) and not change.can_be_undone for change in record.standing)
        if not record.policy.undoes_runs and not is_final:
            way_on += ", or `etcdlift rollback` to undo it"
        if not isinstance(error, WouldHarm):  # which a plain resume would only meet again
            error.remedy = error.advice
            error.advice = f"{error.advice}. Otherwise {way_on}" if error.advice else way_on
        error.details["run"] = record.id
    elif begun and record.state == "done" and record.ended:
        facts.append(f"the {record.flow} itself is complete")
    if run.cluster.journal_is_read:
        facts += due_in_words(run.cluster)
    error.facts = facts
    error.state = "; ".join(facts)
    error.advice = error.advice or WHEN_REPAIRED


def _describe_members(members: Sequence[Member], facts: list[str]) -> bool:
    """Adds to `facts`, and returns whether quorum is lost."""
    if not members:
        return False
    answers = dict(zip(members, attempt_each(lambda member: member.api.v3.status(), members), strict=True))
    silent = [member for member, answer in answers.items() if isinstance(answer, LiftError)]
    if silent:
        facts.append(f"etcd does not answer on {', '.join(member.name for member in silent)}")
    quorum = has_quorum([member for member in members if member not in silent])
    facts.append("the cluster has quorum" if quorum else "NO MEMBER SHOWS QUORUM")
    return not quorum


def _describe_clients(run: Run, facts: list[str]) -> bool:
    """Adds to `facts`, and returns whether a client is stopped, or may be."""

    def look(client: Client) -> tuple[list[str], str]:
        stopped = [f"{s.name} on {client.name}" for s in client.services if not s.is_running()]
        if not client.profile.to_v3:
            return stopped, ""
        return stopped, "v2" if client.v3_edits() else "v3"

    seen = dict(zip(run.clients, attempt_each(look, run.clients), strict=True))
    known = {client.name: found for client, found in seen.items() if isinstance(found, tuple)}
    if stopped := [service for services, _ in known.values() for service in services]:
        facts.append(f"THESE CLIENTS ARE STOPPED: {', '.join(stopped)}")
    if unknown := [client.name for client, found in seen.items() if isinstance(found, LiftError)]:
        facts.append(f"THE CLIENTS' STATE IS NOT KNOWN on {', '.join(unknown)}")
    apis = {name: api for name, (_, api) in known.items() if api}
    if len(set(apis.values())) > 1:
        facts.append("the configs name " + ", ".join(f"{api} on {name}" for name, api in apis.items()))
    elif apis:
        facts.append(f"the {'configs' if stopped or unknown else 'clients'} are on {min(apis.values())}")
    elif run.record.policy.migrates and run.journal.migration:
        on_v2 = "there was no cut-over, so the clients are on v2"
        facts.append("v3 is the live store" if run.journal.cut_over else on_v2)
    return bool(stopped or unknown)
