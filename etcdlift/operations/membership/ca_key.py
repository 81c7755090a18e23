"""What a move does when the host that leaves is the only one with the key of the cluster's CA."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from etcdlift.base import LiftError
from etcdlift.cluster import Cluster, Findings, Member
from etcdlift.etcd.tls_files import is_file_setting
from etcdlift.operations.certificates.signing import CaKeys
from etcdlift.operations.certificates.tls_facts import certificate_file
from etcdlift.operations.certificates.tls_rules import CA_FLAGS, CLIENT, PEER
from etcdlift.operations.membership.install import InstallPlan, plan_install
from etcdlift.operations.membership.template import Template

_FLAGS = [side + flag for side in (CLIENT, PEER) for flag in CA_FLAGS]


@dataclass(frozen=True)
class CaKeyPlan:
    leaves: bool = False
    later: list[InstallPlan] = field(default_factory=list)  # other new hosts that get their certificates now


def with_ca_places_of(template: Template, host: Member | None) -> Template:
    """Returns the template, which then also looks for the CA's key on a host whose etcd may be down."""
    places = []
    if host:
        with suppress(LiftError):
            places = [(host.host, path) for flag in _FLAGS if (path := host.launch.path(flag))]
    return replace(template, ca_places=list(dict.fromkeys([*template.ca_places, *places])))


def plan_ca_key(
    cluster: Cluster, template: Template, leaver: Member | None, later: Sequence[Member], findings: Findings
) -> CaKeyPlan:
    """The key is never copied. So the hosts of `later` moves need their certificates before it goes."""
    if not (leaver and _takes_a_key(cluster, template, leaver)):
        return CaKeyPlan()
    plans = []
    for member in later:
        try:
            plans.append(plan_install(cluster, member, template))
        except LiftError as error:
            what = f"it gets no certificates while the CA's key is at hand: {error.what}"
            findings.warn("ca-key", what, member.name, "copy that key to a member before you move to it")
    # A token's key is left to the install, which gives it to etcd's user only if it brings it.
    plans = [replace(plan, tls_files=_certificates_of(plan)) for plan in plans]
    return CaKeyPlan(True, [plan for plan in plans if plan.tls_files])


def _certificates_of(plan: InstallPlan) -> dict[str, bytes]:
    paths = {path for flag, path in plan.settings.items() if is_file_setting(flag)}
    return {path: content for path, content in plan.tls_files.items() if path in paths}


def _takes_a_key(cluster: Cluster, template: Template, leaver: Member) -> bool:
    now = CaKeys(cluster, template.ca_places)
    then = CaKeys(cluster, [place for place in template.ca_places if place[0] is not leaver.host])
    for flag in filter(template.settings.get, _FLAGS):
        trusted = certificate_file(template.host.name, template.settings[flag], template.read(flag))
        if any(now.authority(ca) and not then.authority(ca) for ca in trusted.certificates):
            return True
    return False
