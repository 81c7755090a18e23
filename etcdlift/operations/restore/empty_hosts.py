"""Finds the hosts that have no etcd to restore onto, and installs one there as `scale-up` does."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from shlex import join, quote

import paramiko

from etcdlift.base import Refused, each, printable
from etcdlift.cluster import Findings, Member
from etcdlift.etcd.launch.launch import Launch
from etcdlift.etcd.tls_files import is_file_setting
from etcdlift.etcd.urls import WILDCARDS, host_of, port_of, urls_in
from etcdlift.hosts import files
from etcdlift.operations.backup.catalogue import DEFAULT_PEER_URLS
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.membership.connectivity import peer_urls, require_peers_reachable, trial_etcd
from etcdlift.operations.membership.install import InstallEtcd, InstallPlan, install, plan_without_tls
from etcdlift.operations.restore.former_member import FormerMember, former_members
from etcdlift.operations.restore.programs import choose_release, find_programs
from etcdlift.operations.restore.tls_of_then import TlsSource
from etcdlift.run.run import Change, Run
from etcdlift.run.stage_data import MemberRecord

CHECK = "empty hosts"
_PLACE = ("name", "data-dir", "initial-advertise-peer-urls", "advertise-client-urls")


class EnableEtcd(Change):
    KIND = "enable-etcd"
    WORDS = "etcd's start at boot"

    def undo(self, run: Run) -> None:
        run.member(self.host).service.set_enabled(False)


@dataclass(frozen=True)
class NewHost:
    install: InstallPlan
    former: FormerMember
    is_installed: bool  # by an earlier attempt, and the operator may have corrected its config since

    @property
    def owner(self) -> str:
        """Who is to own the data and the keys. A service that the operator defines has its user of then."""
        return f"{self.install.template.user}:" if self.install.definition else self.former.owner

    @property
    def in_words(self) -> list[str]:
        place = self.install.place
        if self.is_installed:
            return [f"{self.install.member.name}: keep what was installed before"]
        how = f"with the settings of {printable(self.former.host)}"
        if self.former.was_container:
            how += ", which ran in a container"
        name = self.install.member.name
        return [self.install.in_words, f"{name}: serve at {place.client_url} and {place.peer_url}, {how}"]


def installed_members(run: Run, backup: Fetched, findings: Findings) -> list[Member]:
    """Returns the members that have an etcd to restore onto. One that is not empty either is a finding."""
    formers = former_members(run.cluster, backup)
    found = findings.attempt_each("etcd", lambda m: _is_empty(run, m, formers.get(m.name)), run.members)
    return [member for member, is_empty in found.items() if not is_empty]


def plan_empty_hosts(
    run: Run, backup: Fetched, installed: Sequence[Member], findings: Findings
) -> list[NewHost]:
    """Returns what each other host gets, and changes nothing. A host that cannot take it is a finding."""
    cluster = run.cluster
    if not (empty := [member for member in run.members if member not in installed]):
        return []
    formers = former_members(cluster, backup)
    release = choose_release(cluster, backup.manifest, installed)
    # The backup may be from a release that served v2 unasked.
    theirs = installed[0].launch.configured if installed else {}
    v2_switch = {flag: value for flag, value in theirs.items() if flag == "enable-v2"}
    source = TlsSource(cluster, backup, installed)

    def plan_host(member: Member) -> InstallPlan:
        former = formers[member.name]
        template = former.template(member, release)
        place, kept = former.place_on(member, template, [m for m in run.members if m is not member])
        plan = plan_without_tls(member, template, place)
        plan = replace(plan, settings=plan.settings | kept | v2_switch)
        _require_ports_free(plan)
        return plan

    plans = findings.attempt_each(CHECK, plan_host, empty)
    urls = [url for member in installed for url in peer_urls(member)]
    urls += [plan.place.peer_url for plan in plans.values()]
    names = [member.launch.name for member in installed] + [plan.place.name for plan in plans.values()]
    if len(set(urls)) < len(urls) or len(set(names)) < len(names):
        what = "two members would have the same name or peer URL"
        findings.fail(CHECK, what, advice="give each host a `name` and a `peer_url` of its own")

    def complete(member: Member) -> NewHost:
        former = formers[member.name]
        plan = replace(plans[member], tls_files=source.files_for(plans[member], former, urls))
        return NewHost(plan, former, _is_installed(run, plan))

    hosts = list(findings.attempt_each(CHECK, complete, plans).values())
    if all(host.install.present for host in hosts):
        return hosts
    programs = findings.attempt("programs", lambda: find_programs(cluster, release, installed)) or {}

    def with_programs(plan: InstallPlan) -> InstallPlan:
        return replace(plan, template=replace(plan.template, programs=lambda _: programs))

    return [replace(host, install=with_programs(host.install)) for host in hosts]


def _is_empty(run: Run, member: Member, former: FormerMember | None) -> bool:
    """Returns whether the host has no data, and no etcd that is set up for this cluster.

    Raises Refused if it has data that no etcd could be found for, or the backup cannot tell what it needs.
    """
    try:
        launch = member.launch
    except Refused as error:
        if not former:
            error.advice += "; onto an empty host, only a backup with a member's settings can be restored"
            raise
        if files.exists(member.host, data := f"{member.spec.data_dir or former.data_dir}/member"):
            error.what += f"; the host is not empty either, since {data} holds an etcd's data"
            error.advice += "; or stop any etcd there and move that data away, to have etcd installed"
            raise
        return True
    if not former or launch.pid or files.exists(member.host, f"{launch.data_dir}/member"):
        return False
    is_package_config = _has_no_peer_url(launch.configured) and not _has_no_peer_url(former.settings)
    return is_package_config or _lacks_tls_file(member, launch) or member.name in _installed_on(run)


def _has_no_peer_url(settings: Mapping[str, str]) -> bool:
    return set(urls_in(settings, "initial-advertise-peer-urls")) <= DEFAULT_PEER_URLS


def _lacks_tls_file(member: Member, launch: Launch) -> bool:
    paths = {
        launch.startup.on_host(path) for flag, path in launch.configured.items() if is_file_setting(flag)
    }
    return not launch.startup.container and not all(files.exists(member.host, path) for path in paths)


def _installed_on(run: Run) -> set[str | None]:
    """Returns the hosts on which restores have begun to install etcd, since the last one that ended."""
    restores = (record for record in reversed(run.journal.runs) if record.policy.restores_backup)
    unended = takewhile(lambda record: record.state != "done", restores)
    return {change.host for record in unended for change in record.all_of(InstallEtcd)}


def _is_installed(run: Run, plan: InstallPlan) -> bool:
    """Returns whether this run has installed the host, at the place that the cluster file asks for now."""
    change = run.record.find(InstallEtcd, plan.member.name)
    if not (change and change.state == "done" and plan.present) or plan.tls_files:
        return False
    with suppress(Refused):
        configured = plan.member.launch.configured
        return all(configured.get(flag) == plan.settings[flag] for flag in _PLACE)
    return False


def _require_ports_free(plan: InstallPlan) -> None:
    """Raises Refused if anything answers at the member's own addresses, such as an etcd of another unit."""
    for url in urls_in(plan.settings, "listen-peer-urls") + urls_in(plan.settings, "listen-client-urls"):
        address = "127.0.0.1" if host_of(url) in WILDCARDS else host_of(url)
        with suppress(paramiko.ChannelException):
            plan.member.host.dial(address, port_of(url) or 0).close()
            advice = (
                "stop it; if it is this cluster's etcd, name its `service` and `config` in the cluster file"
            )
            raise Refused(f"something listens at {url} already", host=plan.member.name, advice=advice)


def install_on(run: Run, backup: Fetched, hosts: Sequence[NewHost]) -> None:
    """Installs etcd, and starts no member. Raises Refused unless every host reaches a trial etcd on each."""
    new = {host.install.member: host.install.place for host in hosts}
    pairs = [(place.name, place.peer_url) for place in new.values()]
    pairs += [(m.launch.name, url) for m in run.members if m not in new for url in peer_urls(m)]
    for host in hosts:
        plan = host.install
        member = plan.member
        if not host.is_installed:
            install(run, plan, ",".join(f"{name}={url}" for name, url in pairs))
        vars(member).pop("service", None)
        if plan.own_keys and not plan.definition:
            script = f"chown {quote(host.owner)} -- {join(plan.own_keys)}"
            member.host.change(script, "give etcd's keys to its user")
    for member in new:
        with trial_etcd(member, serve_clients=False):
            each(partial(require_peers_reachable, urls=peer_urls(member)), run.members)
    for host in hosts:
        member = host.install.member
        backup.manifest.members[member.name] = MemberRecord(peer_urls=peer_urls(member), owner=host.owner)


def enable_at_boot(run: Run) -> None:
    """Lets a reboot start the installed members. That must wait until they have data."""
    for member in run.members:
        if member.name in _installed_on(run):
            with run.change(EnableEtcd(host=member.name)):
                member.service.set_enabled(True)
