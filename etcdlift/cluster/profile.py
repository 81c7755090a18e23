"""What a profile declares about an application as a whole."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from etcdlift.base import Release
from etcdlift.cluster.client import Client, ClientProfile
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.member import Member


class ClusterView(Protocol):
    """The part of a cluster that a profile may use."""

    members: list[Member]
    clients: list[Client]


@dataclass(frozen=True)
class Profile(ClientProfile):
    # Its clients hold v2 indexes, and will use them as v3 revisions.
    keeps_resource_versions: bool = False
    # The application's own preflight for a move to v3.
    check: Callable[[ClusterView, Findings], None] | None = None
    # Whether the application, on v3, works with each of these etcd releases.
    check_releases: Callable[[ClusterView, Collection[Release], Findings], None] | None = None
    # Whether the application can be stopped and started without harm. It is asked before `before_stop`.
    check_stop: Callable[[ClusterView, Findings], None] | None = None
    # Run around the clients' stop, and safe to repeat. The readiness checks follow `after_start`.
    before_stop: Callable[[ClusterView], None] | None = None
    before_start: Callable[[ClusterView], None] | None = None
    after_start: Callable[[ClusterView], None] | None = None
    # What a plan says of `before_stop`.
    pause_note: str = ""
    # Run before the clients start on replaced data, and told whether `before_stop` had paused them.
    after_restore: Callable[[ClusterView, bool], None] | None = None
    # A minor of etcd that its clients on v3 can reach only if they were started on the minor before it.
    restarts_before: tuple[int, int] | None = None
    # What the operator must do for clients that etcdlift does not reconfigure.
    advice: str = ""
