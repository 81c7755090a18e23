"""What a review approves of a plan, in lines that can be compared. Counts of keys may move, so none is here.

Each line of work names one host, so that what a run has left to do is a part of the same lines.
"""

import json
from collections.abc import Iterator

from etcdlift.operations.result import ConfigChange
from etcdlift.operations.upgrade.plan import Plan
from etcdlift.operations.upgrade.plan_result import purge_action
from etcdlift.run.hook_commands import hooks_in_words
from etcdlift.spec.cluster import ClusterSpec

RUNNING = "the running releases"
WORK = ("the steps", "the services that stop", "the diffs", "the new releases")


def of(spec: ClusterSpec, plan: Plan) -> dict[str, list[str]]:
    """Returns the lines by subject."""
    work = (_steps(plan), _stops(plan), _diffs(plan), _new_releases(spec, plan))
    subjects = {
        "the cluster": _cluster(spec),
        RUNNING: (f"{host} runs etcd {status.release}" for host, status in plan.statuses.items()),
        **dict(zip(WORK, work, strict=True)),
        "the policies": _policies(spec),
        "the waivers": iter(sorted(spec.waive)),
        "the hooks": iter(hooks_in_words(spec)),
    }
    return {subject: list(dict.fromkeys(lines)) for subject, lines in subjects.items()}


def _cluster(spec: ClusterSpec) -> Iterator[str]:
    yield f"it is named {spec.name}"
    yield from (f"etcd is on {host.name}" for host in spec.etcd_hosts)
    for application, hosts in spec.hosts_by_application:
        keys = f", with {' '.join(application.prefixes)}" if application.prefixes else ""
        yield f"the application {application.name} has the profile {application.profile}{keys}"
        yield from (f"{application.name} is on {host.name}" for host in hosts)
    yield from (f"{host.name} is a node" for host in spec.node_hosts)


def _steps(plan: Plan) -> Iterator[str]:
    if move := plan.move:
        if move.jumps:
            yield "raise the v3 revision by a jump, which restarts each member"
        yield f"move wave {move.wave.migration.number} to v3, by the strategy {move.strategy}"
    for member in plan.drift.etcd:
        restart = "" if member in plan.drift.tidied else ", and restart it"
        yield f"rewrite etcd's config on {member.name}{restart}"
    yield from (f"rewrite the node config on {node.edit.host.name}" for node in plan.drift.nodes)
    yield from (f"upgrade etcd on {host} to {hop.release}" for hop in plan.hops for host in hop.hosts)
    if plan.purge:
        yield purge_action(plan.purge)


def _stops(plan: Plan) -> Iterator[str]:
    clients = [*(plan.move.wave.clients if plan.move else ()), *plan.restarted]
    services = [service for client in clients for service in client.services]
    services += [node.service for node in plan.drift.nodes]
    yield from (f"{service.name} on {service.host.name}" for service in services)
    yield from (f"the API server on {host}" for host in (plan.purge.to_protobuf if plan.purge else ()))


def _diffs(plan: Plan) -> Iterator[str]:
    """Line numbers are left out, so that a new comment in a config changes nothing."""
    edits = [*(plan.move.client_edits if plan.move else ()), *plan.drift.edits]
    edits += [edit for preview in plan.previews for edit in preview.edits]
    for change in map(ConfigChange.of, edits):
        headers = (f"--- {change.path}", f"+++ {change.path}")
        lines = [line for line in change.diff.split("\n") if line.startswith(("+", "-"))]
        yield from (f"{change.host}:{change.path}: {line}" for line in lines if line not in headers)


def _new_releases(spec: ClusterSpec, plan: Plan) -> Iterator[str]:
    binaries = spec.binaries
    for release in (str(hop.release) for hop in plan.hops):
        image = f" from {binaries.image}" if binaries.image else ""
        checksum = f", with the SHA-256 {binaries.sha256[release]}" if release in binaries.sha256 else ""
        yield f"etcd {release}{image}{checksum}"


def _policies(spec: ClusterSpec) -> Iterator[str]:
    for name, value in spec.migration.model_dump(mode="json", exclude_defaults=True).items():
        for one in value if isinstance(value, list) else [value]:
            yield f"migration.{name}: {json.dumps(one)}"
