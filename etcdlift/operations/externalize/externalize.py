"""Moves an embedded etcd's data directory to the etcd host, and back.

A cluster of one starts from its data on any host, and is then told its new peer URL. So it keeps its
identity, indexes and TTLs, and no flag such as force-new-cluster is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote
from urllib.parse import urlsplit

from etcdlift.base import BadFile, LiftError, Refused, keep_trying, lazy
from etcdlift.cluster import Client, Cluster, FileEdit
from etcdlift.cluster.quorum import ELECTION_WAIT
from etcdlift.cluster.readiness import passing
from etcdlift.etcd import member_list
from etcdlift.etcd.api import Api
from etcdlift.etcd.gates import V2_OFF_BY_DEFAULT, corruption
from etcdlift.etcd.route import Route
from etcdlift.etcd.urls import host_of, is_loopback, with_host
from etcdlift.etcd.v3 import V3
from etcdlift.operations.externalize.transfer import copy_data, require_renamable, require_room
from etcdlift.operations.membership import client_urls
from etcdlift.operations.membership.client_urls import URLS, master_section, path_from_config
from etcdlift.operations.membership.connectivity import peer_urls, trial_etcd
from etcdlift.operations.membership.install import InstallPlan, install, plan_install, require_empty
from etcdlift.operations.membership.members import MembersResult
from etcdlift.operations.membership.template import Template
from etcdlift.operations.operation import Approved, ChangingOperation
from etcdlift.operations.result import diff_of
from etcdlift.operations.versions import sources
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run import hooks
from etcdlift.run.client_restart import client_named, start_client
from etcdlift.run.downtime import start_services
from etcdlift.run.edit_files import EditsFiles, apply_edit, aside_path, describe, revert_edits
from etcdlift.run.members import start_member
from etcdlift.run.outage import Outage
from etcdlift.run.outage_rule import Cause, Facts
from etcdlift.run.run import Run
from etcdlift.run.still_stopped import require_stopped, still_stopped
from etcdlift.run.swap_data import set_member_aside
from etcdlift.spec.formats.yaml_edit import remove_key, set_values
from etcdlift.spec.hosts import EtcdHost, HostSpec

_SECTION = "etcdConfig"
_DISARM = "compact and defragment the master's etcd with etcdctl, then run `etcdctl alarm disarm`"
_SCALE_UP = "list further etcd hosts under `etcd.new_hosts`, and run `etcdlift scale-up` afterwards"
_OTHERS_BY_HAND = (
    "stop what is listed under `applications`, and take it out of the cluster file for this run; "
    "afterwards point it at the etcd host, start it, and list it again"
)
_TLS_FLAGS = {"certFile": "cert-file", "keyFile": "key-file", "clientCA": "trusted-ca-file"}


def _embeds_etcd(master: Client) -> bool:
    config = master.config()
    return bool(config and master_section(config, _SECTION))


class EmbeddedEtcd:
    """The etcd that runs inside an OpenShift master, as the master's config describes it."""

    def __init__(self, cluster: Cluster, master: Client) -> None:
        config = master.config()
        assert config
        self.master = master
        self.config = config
        self._cluster = cluster
        self._section = master_section(config, _SECTION)
        urls = master_section(config, URLS[0]).get(URLS[1])
        folder = self._section.get("storageDirectory")
        if not (isinstance(urls, list) and urls and folder):
            raise BadFile(config.source, None, "it needs etcdClientInfo.urls and etcdConfig.storageDirectory")
        host = EtcdHost(**master.spec.model_dump(include=set(HostSpec.model_fields)))
        self.member = cluster.member_on(host)
        self.url = str(urls[0])
        self.data_dir = path_from_config(master, folder).rstrip("/")

    @lazy
    def api(self) -> Api:
        tls = client_urls.master_tls(self.master) if self.url.startswith("https") else None
        self.member.api = Api(Route(self.master.host, self.url, tls, self._cluster.credentials.etcd))
        return self.member.api

    def template(self) -> Template:
        """Returns what the etcd host's installation must be like, to take over from this etcd."""
        release = self.api.v3.status().release
        address = urlsplit(self.url).hostname or ""
        settings = {"enable-v2": "true"} if release >= V2_OFF_BY_DEFAULT else {}
        for side, part, flag, port in (
            ("", "servingInfo", "advertise-client-urls", 2379),
            ("peer-", "peerServingInfo", "initial-advertise-peer-urls", 2380),
        ):
            serving = self._section.get(part) or {}
            files = {
                side + setting: path_from_config(self.master, serving[key])
                for key, setting in _TLS_FLAGS.items()
                if serving.get(key)
            }
            settings |= files | {flag: with_host(f"{'https' if files else 'http'}://host:{port}", address)}
            if serving.get("clientCA"):
                settings[f"{side}client-cert-auth"] = "true"
        source = self._cluster.spec.binaries

        def programs(folder: Path) -> dict[str, Path]:
            usable = (each for each in sources.available(source) if not corruption(each))
            offered = [each for each in usable if each.series == release.series]
            if source.install or not offered:
                raise Refused(
                    f"the etcd host needs etcd {release.major}.{release.minor}, as the master embeds",
                    advice="install that there, or offer it under `binaries.folder`",
                )
            return sources.programs(source, max(offered), folder)

        return Template(self.master.host, release, settings, [], programs, is_embedded=True)


class MoveEtcd(Outage, EditsFiles):
    """Its commit is the edit of the master's config. Until then the master's own data counts."""

    KIND = "move-etcd"
    WORDS = "the move of the embedded etcd"
    state_if_stuck = "THE MASTER MAY BE STOPPED; putting things back failed too"

    data_dir: str  # on the master
    peer_urls: list[str]  # of the embedded etcd
    series: list[int]  # its major and minor version

    def go_forward(self, run: Run) -> None:
        # With a file in place of its folder, a master on an old config fails rather than start on no data.
        master = client_named(run.cluster, self.host)
        folder = f"{self.data_dir}/member"
        old = quote(folder)
        aside = quote(aside_path(folder, self))
        note = quote("etcdlift externalize has moved this etcd to its own host.")
        script = f"set -e; test ! -d {old} || mv -T --backup=numbered -- {old} {aside}; echo {note} > {old}"
        master.host.change(script, "set the embedded data aside")
        self._start(run, master)

    def go_back(self, run: Run) -> None:
        self.undo(run)
        run.mark_undone(self)

    def look(self, run: Run, cause: Cause) -> Facts:
        return Facts(undo_keeps_writes=True)

    def after_kill(self, run: Run) -> None:
        """The master's config shows the phase, since the journal learns of its edit only later."""
        if _embeds_etcd(client_named(run.cluster, self.host)):
            self.enter("stopped")
        else:
            self.enter("committed")
            start_member(run.members[0], 1, run.spec.health.nodeStartupTimeout)
        super().after_kill(run)

    def require_listed(self, run: Run) -> None:
        client_named(run.cluster, self.host)

    def undo(self, run: Run) -> None:
        """Copies the present data back, so that no write is lost."""
        master = client_named(run.cluster, self.host)
        member = run.members[0]
        if not _embeds_etcd(master):
            if len(run.members) > 1 or list(member.launch.installed.series) != self.series:
                raise Refused(
                    "the cluster has grown or been upgraded since, so the master cannot embed it again",
                    advice="keep etcd on its own hosts; for earlier data there, use `etcdlift restore`",
                )
            launch = member.launch
            require_room(member.host, launch.data_dir, master.host, self.data_dir, launch.wal_dir)
            hooks.before(run)
            self.downtime(run).stop()
            member.service.stop()
            with still_stopped(member):
                copy_data(member.host, launch.data_dir, master.host, self.data_dir, launch.wal_dir)
            revert_edits(master.host, self)
        start_services(master.services, watch=True)  # first, since the etcd host may be what failed
        v3 = EmbeddedEtcd(run.cluster, master).api.v3
        keep_trying(lambda: _set_peer_urls(v3, self.peer_urls), run.spec.health.nodeStartupTimeout or 600)
        member.service.stop()
        member.service.set_enabled(False)
        set_member_aside(member)
        self._start(run, master)

    def outage(self, run: Run) -> str:
        return f"etcd is down, and {self.host} with it, while the data is copied back."

    def _start(self, run: Run, master: Client) -> None:
        services = [service.name for service in master.services]
        start_client(run, master, services, self.passed.get(master.name, ()))


@dataclass(frozen=True)
class ExternalizePlan:
    embedded: EmbeddedEtcd
    install: InstallPlan
    edit: FileEdit  # of the master's config

    @property
    def words(self) -> Outcome:
        master = self.embedded.master.name
        host = self.install.member.name
        steps = [
            self.install.in_words,
            f"test {self.install.place.client_url} from {master}, and take a backup",
            f"stop {master}, copy {self.embedded.data_dir} to {host}, and start etcd there",
            f"point {master} at it, set the old data aside, and start {master}",
        ]
        summary = f"Move etcd from {master} to {host}. The master is down meanwhile."
        return Outcome(summary, parts=[Lines("Plan", steps, "lead"), diff_of(self.edit)])


@dataclass(frozen=True)
class ExternalizeOperation(ChangingOperation[MembersResult]):
    """Moves an OpenShift master's embedded etcd to the etcd host. Run it again to resume."""

    NAME = "externalize"

    approved: Approved = False

    def plan(self, run: Run) -> ExternalizePlan | None:
        """Returns None if no master embeds etcd. Raises Refused if it cannot be moved."""
        cluster = run.cluster
        if cluster.spec.profile != "openshift" or not cluster.clients:
            advice = "set `profile: openshift`, and list it"
            raise Refused("only an OpenShift master embeds etcd", advice=advice)
        if not any(map(_embeds_etcd, cluster.clients)):
            return None
        if others := [each.name for each in cluster.spec.applications if each.profile != "openshift"]:
            raise Refused(
                f"only the master is pointed at the new host, so {' and '.join(others)} would lose etcd",
                advice=_OTHERS_BY_HAND,
            )
        if (len(cluster.clients), len(cluster.members)) != (1, 1):
            raise Refused(
                f"an embedded etcd moves from one master to one etcd host, and the cluster file has "
                f"{len(cluster.clients)} and {len(cluster.members)}",
                advice=_SCALE_UP,
            )
        master = cluster.clients[0]
        member = cluster.members[0]
        embedded = EmbeddedEtcd(cluster, master)
        if alarms := keep_trying(embedded.api.v3.alarms, ELECTION_WAIT):
            raise Refused(f"its etcd has raised {' and '.join(alarms)}", host=master.name, advice=_DISARM)
        if len(listed := member_list.read(embedded.api.v3)) != 1:
            raise Refused(
                f"its etcd has {len(listed)} members, and an embedded one has one",
                host=master.name,
                advice="list its members under `etcd.hosts`, and use `etcdlift upgrade` instead",
            )
        etcd = require_empty(plan_install(cluster, member, embedded.template()))
        url = etcd.place.client_url
        elsewhere = (member.spec.address or member.name) != (master.spec.address or master.name)
        if url in (embedded.url, *listed[0].client_urls) or (elsewhere and is_loopback(host_of(url))):
            raise Refused(
                f"{url} would point {master.name} at itself",
                host=member.name,
                advice="set the etcd host's `client_url` to its own address",
            )
        require_renamable(master.host, embedded.data_dir)
        require_room(master.host, embedded.data_dir, member.host, etcd.place.data_dir)
        if (cluster_id := embedded.api.v3.status().cluster_id) not in cluster.journal.cluster_ids:
            cluster.journal.cluster_ids.append(cluster_id)
        old = embedded.config
        new = set_values(remove_key(old.text, old.source, (_SECTION,)), old.source, {URLS: [url]})
        return ExternalizePlan(embedded, etcd, FileEdit(master.host, master.config_path or "", old.text, new))


def prepare(run: Run, plan: ExternalizePlan) -> None:
    """Installs etcd on its new host, and tests that the master can reach it."""
    place = plan.install.place
    install(run, plan.install, f"{place.name}={place.peer_url}")
    # For the backup. The master has no etcd program to ask, so its etcd is described by the new host's.
    data = plan.embedded.data_dir
    launch = plan.install.member.launch
    plan.embedded.member.launch = replace(launch, data_dir=data, wal_dir=f"{data}/member/wal")
    with trial_etcd(plan.install.member, serve_clients=True):
        client_urls.require_reaches(plan.embedded.master, [place.client_url])


def move_etcd(run: Run, plan: ExternalizePlan) -> None:
    """Moves the data, and points the master at it."""
    with hooks.around(run):
        _move_etcd(run, plan)


def _move_etcd(run: Run, plan: ExternalizePlan) -> None:
    embedded = plan.embedded
    master = embedded.master
    member = plan.install.member
    before = embedded.api.v3.status()
    new = MoveEtcd(
        host=master.name,
        files=describe([plan.edit]),
        data_dir=embedded.data_dir,
        peer_urls=list(member_list.read(embedded.api.v3)[0].peer_urls),
        series=list(before.release.series),
        passed=passing(run.cluster, [master]),
    )
    try:
        with run.change(new) as outage, run.uninterrupted(), outage.guarded(run):
            outage.stop_clients(run)
            copy_data(master.host, embedded.data_dir, member.host, member.launch.data_dir)
            require_stopped(member)
            start_member(member, 1, run.spec.health.nodeStartupTimeout)
            now = member.api.v3.status()
            if now.cluster_id != before.cluster_id or now.raft_index < before.raft_index:
                raise LiftError("its etcd does not hold what the master's held", host=member.name)
            _set_peer_urls(member.api.v3, peer_urls(member))
            client_urls.require_reaches(master, [plan.install.place.client_url])
            member.service.set_enabled(True)
            _require_still_stopped(master)
            outage.enter("committed")
            apply_edit(plan.edit, outage)
            outage.finish(run)
    except LiftError as error:
        if new.state == "undone":
            error.state = f"{master.name} runs on its embedded etcd again"
        raise


def _require_still_stopped(master: Client) -> None:
    """Raises if the master runs, since its embedded etcd may then have writes that the copy lacks."""
    if any(service.runs_or_restarts() for service in master.services):
        raise LiftError(
            "something else started the master while its data was moved",
            host=master.name,
            advice="stop what starts it, such as a node's unit that wants it, and run this again",
        )


def _set_peer_urls(v3: V3, urls: Sequence[str]) -> None:
    v3.alarms()  # this goes through raft, so it returns only once the log has been replayed
    if set((entry := member_list.read(v3)[0]).peer_urls) != set(urls):
        member_list.update_peer_urls(v3, entry, urls)
