"""What a lab is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from etcdlift.base import Refused
from etcdlift.lab.layouts import LAYOUTS

MAX_HOSTS = 16


@dataclass(frozen=True)
class LabOptions:
    members: int = 3
    etcd: str = "3.2"  # a minor, a release, or a folder that holds etcd and etcdctl
    profile: str = "generic"
    keys: int = 1000
    tls: bool = True
    spare: int = 0  # empty hosts, listed under etcd.new_hosts
    embedded: bool = False  # one OpenShift master that runs etcd itself, and one empty etcd host
    value_size: int = 128
    ttl_share: float = 0.2
    heartbeat_ms: int | None = None  # by default OpenShift's under that profile, else etcd's
    election_ms: int | None = None
    controller_lease_ttl: int | None = 0  # None leaves it out of master-config
    writer_rate: float = 10  # writes a second by each stand-in master
    etcd_settings: Mapping[str, str] = field(default_factory=dict)  # by flag name: {"snapshot-count": "100"}
    tied_to_parent: bool = False  # the lab ends with the process that started it

    def __post_init__(self) -> None:
        for name, value, least, most in (
            ("members", self.members, 1, 9),
            ("spare", self.spare, 0, MAX_HOSTS - 9),
            ("keys", self.keys, 0, 10_000_000),
            ("value_size", self.value_size, 0, 1 << 20),
            ("ttl_share", self.ttl_share, 0, 1),
            ("writer_rate", self.writer_rate, 0, 10_000),
        ):
            if not least <= value <= most:
                advice = "give a number in that range"
                raise Refused(f"{name} must be from {least} to {most}, not {value}", advice=advice)
        if self.profile not in LAYOUTS:
            advice = f"choose from {', '.join(LAYOUTS)}"
            raise Refused(f"the lab has no profile {self.profile!r}", advice=advice)
        if self.embedded and not self.openshift:
            raise Refused("only an OpenShift master embeds etcd", advice="add --profile openshift")

    @property
    def openshift(self) -> bool:
        return self.profile == "openshift"

    @property
    def timing(self) -> tuple[int, int]:
        """Heartbeat interval and election timeout, in milliseconds."""
        heartbeat, election = (500, 2500) if self.openshift else (100, 1000)
        return self.heartbeat_ms or heartbeat, self.election_ms or election
