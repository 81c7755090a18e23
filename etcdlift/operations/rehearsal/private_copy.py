"""Lays out a copy's hosts on loopback, starts them on a backup's data, and ends them.

Its cluster file is written from nothing, so no address, command or store of the real one can be in it.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etcdlift.base import Refused, Release
from etcdlift.cluster import Cluster
from etcdlift.etcd import gates
from etcdlift.etcd.config.env_render import render_env
from etcdlift.lab import describe, provision
from etcdlift.lab.host import ADDRESS, PORTS_PER_HOST, LabHost
from etcdlift.lab.lab import boot_hosts, reserve_block
from etcdlift.lab.options import MAX_HOSTS
from etcdlift.lab.ssh import install_launcher, install_ssh
from etcdlift.operations.backup.member_settings import MemberSettings, read_settings
from etcdlift.operations.backup.restore import Fetched, require_restored
from etcdlift.operations.backup.take import prove
from etcdlift.operations.rehearsal.programs import Programs
from etcdlift.operations.rehearsal.settings import settings_of_copy
from etcdlift.operations.rehearsal.stand_ins import offline_profile, stand_in
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.report.operator import Observer
from etcdlift.run import all_members, stage_data, swap_data
from etcdlift.run.run import Run
from etcdlift.run.scratch import DB, dump_v2
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.credentials import Credentials, SshSecrets
from etcdlift.spec.formats.certificates import Authority


class PrivateCopy:
    """One lab host for each member of the real cluster, and a stand-in for each of its clients."""

    def __init__(self, real: Cluster, backup: Fetched, programs: Programs, place: Path, port: int) -> None:
        self.backup = backup
        self.programs = programs
        self.place = place
        self._real = real
        self.hosts = {
            member.name: LabHost(
                f"copy{n}", place / f"hosts/{n}", "member", "https", port + n * PORTS_PER_HOST
            )
            for n, member in enumerate(real.members)
        }
        found = {name: read_settings(backup.folder, name) for name in (*self.hosts, backup.manifest.source)}
        otherwise = found[backup.manifest.source] or MemberSettings(running={}, next_start={})
        self.settings = {name: found[name] or otherwise for name in self.hosts}
        self.lacking = [name for name in self.hosts if not found[name]]  # whose configs the backup lacks
        self.roots = [host.root for host in self.hosts.values()]  # each stands for a real host's /
        self.spec = self._describe()

    def open(self, observer: Observer) -> Cluster:
        """Returns the copy as a cluster. Of the real one's secrets it has only etcd's user."""
        credentials = Credentials(
            ssh=SshSecrets(), etcd=self._real.credentials.etcd, backup_identity_file=None
        )
        return Cluster(self.spec, offline_profile, credentials, observer)

    def judge_target_by(self, wanted: Release) -> None:
        """Lets the copy end on a release that can corrupt data, if that only stands in for a safe one."""
        if not gates.first_without_corruption(wanted):
            self.spec = self.spec.model_copy(update={"waive": [*self.spec.waive, gates.TARGET_CORRUPTS]})

    def install(self) -> None:
        """Writes each host's programs, keys and config."""
        authority = Authority.create("etcdlift rehearsal")  # its key is never saved
        install_ssh(self.place / "ssh", list(self.hosts.values()))
        for name, host in self.hosts.items():
            provision.install_certificates(host, authority, "root")
            provision.install_programs(self.programs.folder, host.binary.parent)
            services = provision.etcd_service(host) | {"sshd": install_launcher(host)}
            provision.install_supervisor(host, services, start_etcd=False)
            self._configure(host, self.settings[name].running | {"force-new-cluster": ""})

    def load(self, observer: Observer) -> None:
        """Restores the backup on every member, as it is: with its revision, and with its alarms."""
        manifest = self.backup.manifest
        data = self.backup.folder / "data"
        owner = f"{os.getuid()}:{os.getgid()}"
        records = {
            name: stage_data.MemberRecord(peer_urls=[host.peer_url], owner=owner)
            for name, host in self.hosts.items()
        }
        with self.open(observer) as cluster:
            run = Run(cluster)
            members = cluster.members
            run.begin("restore")
            stage_data.stage(run, members, manifest.id, data / DB, records)
            if manifest.raft_index:
                dump_v2(members[0], data, manifest.raft_index, v2 := self.place / "v2.json")
                stage_data.graft_v2(members, lambda _: v2)
            else:
                prove(members[0], data, manifest)
            swap_data.replace_data(run, manifest.id, manifest.migration)
            all_members.start(run, manifest.id)
            require_restored(cluster, manifest)
            run.journal.runs.clear()  # so that a rollback can undo only the upgrade
            run.save()
        for name, host in self.hosts.items():  # a config may have been edited since its member's start
            self._configure(host, self.settings[name].next_start)

    def state(self) -> dict[str, object]:
        """Returns what a rollback must bring back, by a name for the report."""
        found: dict[str, object] = {}
        with self.open(Observer()) as cluster:
            for member in cluster.members:
                found[f"the release on {member.name}"] = member.api.v3.status().release
                found[f"etcd's config on {member.name}"] = self.hosts[member.name].etcd_config.read_bytes()
            for client in cluster.clients:
                found[f"the config of {client.application.name} on {client.name}"] = client.config()
            found["the waves that are cut over"] = len(cluster.journal.moved_waves)
        return found

    def has_purged(self) -> bool:
        """Returns whether the upgrade has come to its purge, which no rollback undoes."""
        with self.open(Observer()) as cluster:
            return any(record.find(PurgeV2) for record in cluster.journal.runs)

    def _configure(self, host: LabHost, real: dict[str, str]) -> None:
        settings = settings_of_copy(real, self.programs.used, host, list(self.hosts.values()))
        provision.write(host.etcd_config, render_env(settings, "shell"), 0o600)

    def _describe(self) -> ClusterSpec:
        real = self._real.spec
        hosts = list(self.hosts.values())
        document = describe.cluster_document(self.place, real.profile, hosts)
        for entry, name in zip(document["etcd"]["hosts"], self.hosts, strict=True):
            entry["name"] = name
        document |= {"name": f"{real.name[:58]}-copy", "migration": real.migration, "applications": []}
        document["health"] = {"nodeStartupTimeout": real.health.nodeStartupTimeout}
        document["waive"] = [*real.waive, "disk"]  # this machine's says nothing of the hosts'
        roots: dict[str, Path] = {}
        for application, clients in real.hosts_by_application:
            entries: list[dict[str, Any]] = []
            for client in clients:
                root = roots.setdefault(client.name, self.place / f"clients/{len(roots)}")
                if entry := stand_in(client, application.profile, self.backup, root):
                    entries.append(entry | {"address": ADDRESS, "ssh": {"port": hosts[0].ssh_port}})
                else:
                    self.lacking.append(client.name)
            if any(application is listed for listed in real.applications):
                own = application.model_dump(include={"name", "profile", "prefixes"})
                document["applications"].append(own | {"hosts": entries})
            else:
                document["clients"] = {"hosts": entries}
        self.roots += roots.values()
        return ClusterSpec.model_validate(document)


def require_copyable(real: Cluster) -> None:
    real.require_hosts()
    if len(real.members) > MAX_HOSTS:
        what = f"the cluster file lists {len(real.members)} members, and a copy has at most {MAX_HOSTS}"
        raise Refused(what, advice="list only the cluster's members under `etcd.hosts`")


@contextmanager
def running_hosts(real: Cluster, backup: Fetched, programs: Programs, place: Path) -> Iterator[PrivateCopy]:
    """Yields the copy with its hosts up and its members empty. They end with this process at the latest."""
    with reserve_block() as guard:
        copy = PrivateCopy(real, backup, programs, place, guard.getsockname()[1] + 1)
        copy.install()
        try:
            boot_hosts(list(copy.hosts.values()), guard)
            yield copy
        finally:
            for host in copy.hosts.values():
                host.send_signal(signal.SIGTERM)
