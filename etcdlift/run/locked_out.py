"""Takes back a conversion of `ca-file` that has locked the password users out.

An earlier etcdlift set client-cert-auth in its place, with which etcd 3.2 ignores passwords.
"""

from collections.abc import Sequence

from etcdlift.base import LiftError, attempt_each
from etcdlift.cluster import Cluster, Member
from etcdlift.cluster.access import lets_us_in
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.etcd.config.admission import admission
from etcdlift.run.member_restart import ConfigureEtcd
from etcdlift.run.run import Run


def locking_conversions(cluster: Cluster, record: RunRecord) -> list[ConfigureEtcd]:
    """Returns the run's conversions after which a member takes our password, and then denies us."""
    members = {member.name: member for member in cluster.members}
    untried = [c for c in record.all_of(ConfigureEtcd) if not c.let_us_in and c.host in members]
    answers = attempt_each(lambda change: _is_locked(members[change.host or ""]), untried)
    return [change for change, answer in zip(untried, answers, strict=True) if answer is True]


def take_back(run: Run, conversions: Sequence[ConfigureEtcd]) -> None:
    """Restarts those members on their old files, one at a time."""
    for change in reversed(conversions):
        with run.uninterrupted():
            run.changed = True
            change.state = "started"  # so that a resume starts the member, if this is killed
            run.save()
            change.restart_on_old_files(run)
            if not lets_us_in(run.member(change.host)):
                raise LiftError("etcd denies our login on its old config too", host=change.host)
            run.mark_undone(change)


def _is_locked(member: Member) -> bool:
    launch = member.launch
    if not (member.secrets.password and admission(launch.settings, launch.installed).ignores_passwords):
        return False
    member.api.v3.alarms()  # raises for a wrong password, and needs no permission
    return not lets_us_in(member)
