"""Gives a host that lacks etcdutl one from the source under `binaries`, so that it can be backed up."""

from functools import partial

from etcdlift.base import Release, attempt_each
from etcdlift.cluster import Cluster, Findings, Member
from etcdlift.etcd import gates
from etcdlift.operations.versions import images, programs
from etcdlift.operations.versions.planner import Target
from etcdlift.run.etcdutl import lacks_etcdutl, no_etcdutl


def check_etcdutl(cluster: Cluster, findings: Findings) -> None:
    """Fails for each member that lacks it, unless its backup could get one."""

    def check(member: Member) -> None:
        if lacks_etcdutl(member):
            _release_for(cluster, member)

    findings.attempt_each("etcdutl", check, cluster.members)


def provide_etcdutl(cluster: Cluster) -> None:
    """Raises only if no host has it afterwards. A backup is needed most while a host is in trouble."""
    answers = attempt_each(lacks_etcdutl, cluster.members)
    lacking = [member for member, lacks in zip(cluster.members, answers, strict=True) if lacks is True]
    errors = list(filter(None, attempt_each(partial(_provide, cluster), lacking)))
    one_had_it = any(lacks is False for lacks in answers)
    one_got_it = len(errors) < len(lacking)
    if errors and not (one_had_it or one_got_it):
        raise errors[0]


def _provide(cluster: Cluster, member: Member) -> None:
    programs.stage_release(cluster.spec.binaries, _release_for(cluster, member), [member])


def _release_for(cluster: Cluster, member: Member) -> Release:
    """Returns the newest release on offer of the member's minor, other than the image that it runs."""
    source = cluster.spec.binaries
    series = member.launch.installed.series
    newest = Target(series, gates.LATEST_KNOWN.get(series))
    offered = set[Release]() if source.install else images.on_offer(cluster, newest, hosts=[member])
    own_image = member.launch.image
    others = [one for one in offered if not own_image or images.image_for(source, one) != own_image]
    if not (fitting := [one for one in others if one.series == series]):
        raise no_etcdutl(member, series)
    return max(fitting)
