"""A live cluster to look at: its hosts, members, clients and journal. To change it, see `run.run.Run`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

from etcdlift.base import Refused, attempt_each, each, lazy
from etcdlift.cluster.agreement import Agreement, compare_members
from etcdlift.cluster.application import Application
from etcdlift.cluster.client import Client
from etcdlift.cluster.member import Member
from etcdlift.cluster.profile import Profile
from etcdlift.cluster.quorum import probe_each
from etcdlift.cluster.safe_points import SafePoints
from etcdlift.cluster.state.copies import JournalCopies
from etcdlift.cluster.state.journal import Journal
from etcdlift.cluster.state.lock import ClusterLock, Holder, live_holder
from etcdlift.cluster.too_old import refuse_if_too_old
from etcdlift.cluster.topology import DO_THAT, count_problems
from etcdlift.etcd.gates import OLDEST
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.v3 import Status
from etcdlift.hosts import Host
from etcdlift.report.operator import Observer
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.credentials import Credentials
from etcdlift.spec.hosts import EtcdHost, HostSpec


class Cluster:
    def __init__(
        self,
        spec: ClusterSpec,
        load_profile: Callable[[str], Profile],
        credentials: Credentials | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.spec = spec
        self.profile = load_profile(spec.profile)  # the top-level one, which has the defaults for etcd
        self.credentials = credentials or Credentials()
        self.observer = observer or Observer()
        self.safe_points = SafePoints(self.observer)
        self.tick = self.safe_points.tick
        self.closing = ExitStack()  # for what must end before the connections do
        self.is_read_only = False
        self._logs_in_once = False
        self._hosts: dict[str, Host] = {}
        self._all_members: list[Member] = []
        self.members = [self.member_on(host) for host in spec.etcd_hosts]
        self.applications: list[Application] = []
        for application, hosts in spec.hosts_by_application:
            profile = load_profile(application.profile)
            clients = [Client(host, self.host(host), profile, application) for host in hosts]
            self.applications.append(Application(application, profile, self.members, clients))
        self.clients = [client for application in self.applications for client in application.clients]
        for client in self.clients:
            client.keeps_json = spec.migration.keep_json is not False
        self.copies = JournalCopies([member.host for member in self.members], spec.local_dir)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.close()
        self.let_go()
        for member in self._all_members:
            member.close()
        for host in self._hosts.values():
            host.close()

    def host(self, spec: HostSpec) -> Host:
        """Returns the connection to a machine, which all of its roles share."""
        key = spec.model_dump_json(include=set(HostSpec.model_fields))
        lock = self.safe_points.lock
        if key not in self._hosts:
            secrets = self.credentials.ssh_by_block.get(spec.ssh.credentials or "", self.credentials.ssh)
            self._hosts[key] = Host(spec, secrets)
            self._hosts[key].guard = lock.guard if lock else None
            self._hosts[key].is_read_only = self.is_read_only
            self._hosts[key].logs_in_once = self._logs_in_once
        return self._hosts[key]

    def make_read_only(self, *, logs_in_once: bool = False) -> None:
        """From now on, any change of a host or of etcd raises WouldChange."""
        self.is_read_only = True
        self._logs_in_once = logs_in_once
        for host in self._hosts.values():
            host.is_read_only = True
            host.logs_in_once = logs_in_once

    def lock_holder(self) -> Holder | None:
        """Returns the run that holds the lock, as far as the hosts that answer can tell."""
        holders = attempt_each(lambda member: live_holder(member.host), self.members)
        return next((found for found in holders if isinstance(found, Holder)), None)

    def member_on(self, spec: EtcdHost) -> Member:
        """Returns a new Member for a host, which need not be one of `members`."""
        member = Member(spec, self.host(spec), self.profile, self.credentials.etcd)
        member.observer = self.observer
        self._all_members.append(member)
        return member

    def member(self, name: str | None) -> Member:
        for member in self.members:
            if member.name == name:
                return member
        advice = "name a host as `etcd.hosts` lists it; if an open run needs this one, list it there again"
        raise Refused(f"the cluster file has no etcd host {name!r}", advice=advice)

    def keep_only(self, name: str) -> None:
        """Makes that host the only member, which then has the lock and the journal by itself."""
        kept = self.member(name)
        others = [self.host(host) for host in self.spec.etcd_hosts if host.name != name]
        self.members[:] = [kept]
        self.copies = JournalCopies([kept.host], self.spec.local_dir, also_read=others)

    def applications_of(self, clients: Sequence[Client]) -> list[Application]:
        """Returns the applications that these clients belong to, each with only those clients."""
        narrowed = (replace(a, clients=[c for c in a.clients if c in clients]) for a in self.applications)
        return [application for application in narrowed if application.clients]

    @property
    def limits(self) -> Limits:
        return Limits.of([member.launch.settings for member in self.members])

    @lazy
    def journal(self) -> Journal:
        self.require_hosts()
        answers = attempt_each(lambda member: member.api.v3.status(), self.members)
        statuses = [answer for answer in answers if isinstance(answer, Status)]
        journal = self.copies.load({status.cluster_id for status in statuses})
        if not statuses or any(status.release < OLDEST for status in statuses):
            each(refuse_if_too_old, self.members)  # here, since every command that changes reads the journal
        for place in self.copies.distrusted:
            self.observer.say(f"The journal {place} is damaged or another cluster's, and is not used.")
        return journal

    @lazy
    def agreement(self) -> Agreement:
        """How the members that have quorum compare. From then on `pick` passes over the outvoted ones."""
        answers = probe_each(self.members)
        ready = [member for member in self.members if isinstance(answers[member.name], Status)]
        found = compare_members(ready, len(self.members))
        for member in self.members:
            member.is_odd = bool(found.majority) and member in found.minority
        return found

    def forget_agreement(self) -> None:
        """Has the members compared again, after one has been started or replaced."""
        vars(self).pop("agreement", None)

    @property
    def journal_is_read(self) -> bool:
        return "journal" in vars(self)

    def hold(self, lock: ClusterLock) -> None:
        """Lets the hosts be changed under this lock, and releases it when the cluster is closed."""
        self.safe_points.lock = lock
        for host in self._hosts.values():
            host.guard = lock.guard
        vars(self).pop("journal", None)  # whatever was read before the lock may be stale
        self.forget_agreement()
        for member in self._all_members:
            member.refresh()

    def let_go(self) -> None:
        """Releases the lock before the cluster is closed. No host can be changed after that."""
        if lock := self.safe_points.lock:
            self.safe_points.lock = None
            for host in self._hosts.values():
                host.guard = None
            lock.release()

    def require_hosts(self) -> None:
        """Raises Refused if there is no etcd host, or one is listed twice."""
        names = [member.name for member in self.members]
        if not names or len(set(names)) < len(names):
            raise Refused("\n".join(count_problems(self.spec)), advice=DO_THAT)
