"""What an upgrade stops, and for how long."""

from collections import Counter
from collections.abc import Iterable, Mapping

from etcdlift.base import some
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.operations.migration.survey import PlannedMove
from etcdlift.operations.repair.words import protobuf_restarts
from etcdlift.operations.upgrade.plan import Plan
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run.member_restart import restart_outage


def what_stops(plan: Plan, estimate: Mapping[str, int]) -> Outcome:
    move, lines, stakes = plan.migration.move, [], "No client will be stopped."
    services = [service for client in move.wave.clients for service in client.services] if move else []
    if move:
        stakes = f"The clients will be down for about {estimate['downtime_seconds']} s."
        lines += _downtime(move, services, estimate["downtime_seconds"])
    if restarts := _restarts(plan):
        times = "once" if (most := max(restarts.values())) == 1 else f"{most} times"
        if outage := restart_outage(len(plan.statuses)):
            lines += [f"etcd restarts {times}.", *outage]
            stakes += " etcd will be down while it restarts."
        else:
            lines.append(f"etcd restarts {times} on {some(restarts)}, in turn. It keeps its quorum.")
    if restarted := [service for client in plan.restarted for service in client.services]:
        lines += [f"{where} restarts before etcd 3.4, while it is paused." for where in _by_name(restarted)]
        stakes = stakes.replace("No client will be stopped.", "Patroni will restart, while it is paused.")
        services += [service for service in restarted if service not in services]
    lines += [f"{where} restarts." for where in _by_name(node.service for node in plan.drift.nodes)]
    if plan.purge and plan.purge.to_protobuf:
        lines.append(protobuf_restarts(plan.purge.to_protobuf))
        stakes = stakes.replace("No client will be stopped.", "Each API server will restart once.")
    if move:
        lines.append(f"The move takes about {estimate['total_seconds']} s, on hosts like the benchmark's.")
    stopped = [{"host": service.host.name, "service": service.name} for service in services]
    parts = [Lines("What stops", lines or ["Nothing."], "lead")]
    return Outcome(data={"stops": stopped}, parts=[*parts], stakes=stakes)


def _downtime(move: PlannedMove, services: list[Runtime], seconds: int) -> list[str]:
    lines = [f"No client is listed. Stop yours for the cut-over, which takes about {seconds} s."]
    if services:
        lines = [f"For about {seconds} s, plus the time that they take to stop and to become ready:"]
        lines += [f"  {where}" for where in _by_name(services)]
    lines += dict.fromkeys(a.profile.pause_note for a in move.wave.applications if a.profile.pause_note)
    if move.strategy == "rebuild":
        lines.append("All members stop at once within that time, so etcd is down for every client.")
    return lines


def _restarts(plan: Plan) -> Counter[str]:
    move = plan.migration.move
    jumping = plan.statuses if move and move.raising and move.raising.by == "jump" else ()
    converging = [member.name for member in plan.drift.etcd if member not in plan.drift.tidied]
    return Counter([*jumping, *converging, *(host for hop in plan.hops for host in hop.hosts)])


def _by_name(services: Iterable[Runtime]) -> list[str]:
    hosts: dict[str, set[str]] = {}
    for service in services:
        hosts.setdefault(service.name, set()).add(service.host.name)
    return [f"{name} on {some(own)}" for name, own in hosts.items()]
