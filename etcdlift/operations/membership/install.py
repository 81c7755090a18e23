"""Gives an empty host etcd's programs, unit, certificates and config. Nothing is started."""

import posixpath
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from shlex import join, quote

from etcdlift.base import Refused, Release
from etcdlift.cluster import Cluster, FileEdit, Member
from etcdlift.etcd import gates
from etcdlift.etcd.config.convert import fresh_config
from etcdlift.etcd.launch.launch import Launch
from etcdlift.etcd.launch.startup import is_yaml
from etcdlift.etcd.tls_files import token_keys
from etcdlift.hosts import Host, files
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.hosts.runtime.kubelet import next_version
from etcdlift.hosts.runtime.services import service_on
from etcdlift.hosts.runtime.wrappers import Manifest
from etcdlift.operations.certificates import joiner
from etcdlift.operations.certificates.signing import CaKeys
from etcdlift.operations.certificates.tls_facts import build_on, installed_build
from etcdlift.operations.membership import clone
from etcdlift.operations.membership.connectivity import peer_urls
from etcdlift.operations.membership.members import others
from etcdlift.operations.membership.template import Place, Template, place_of, settings_at
from etcdlift.operations.versions.checks import require_private
from etcdlift.operations.versions.sources import reported_release
from etcdlift.run.edit_files import EditsFiles, apply_edit, aside_path, describe, revert_edits
from etcdlift.run.run import Change, Run
from etcdlift.spec.hosts import ConfigFormat

_MUST_APPLY = ("name", "data-dir", "initial-cluster", "initial-cluster-state", "initial-advertise-peer-urls")


class InstallEtcd(EditsFiles):
    KIND = "install-etcd"
    WORDS = "the installation of etcd"

    def require_listed(self, run: Run) -> None:
        etcd_host(run.cluster, self.host)

    def stays(self, run: Run) -> bool:
        """A host that a restore found empty may have been given data by hand, and then needs its config."""
        if run.journal.run_of(self).restoring:
            member = etcd_host(run.cluster, self.host)
            with suppress(Refused):  # it has no config
                return files.exists(member.host, member.snap_dir)
        return False

    def undo(self, run: Run) -> None:
        """Puts the config and the unit back. Programs and certificates stay, unused."""
        if self.stays(run):
            return
        member = etcd_host(run.cluster, self.host)
        revert_edits(member.host, self)
        _service(member).reload()


@dataclass(frozen=True)
class InstallPlan:
    """What a host gets so that it can run a member."""

    member: Member
    template: Template
    place: Place
    binary: str
    present: Release | None  # the host's own etcd, if that will do
    config: str
    form: ConfigFormat
    settings: dict[str, str] = field(repr=False)
    tls_files: dict[str, bytes] = field(repr=False)  # those that the host lacks
    model: Launch | None = None  # the member whose container it gets, in place of programs and a unit

    @property
    def definition(self) -> dict[str, str]:
        """The files that define etcd's service, by path. There are none if the operator defines it."""
        return _service(self.member).definition(self.template.user, self.binary, self.config, self.form)

    @property
    def own_keys(self) -> list[str]:
        """The key files that only etcd's user is to read."""
        paths = [path for flag, path in self.settings.items() if flag.endswith("key-file")]
        on_host = self.model.startup.on_host if self.model else str
        return paths + [path for path in map(on_host, token_keys(self.settings)) if path in self.tls_files]

    @property
    def in_words(self) -> str:
        """The step, as a plan shows it."""
        parts = [] if self.present else [f"etcd {gates.name_of(self.template.release.series)}"]
        parts += ["a unit", self.config] if self.definition else [self.config]
        if self.model:
            parts = [f"{self.model.image} to run as on {self.model.host_name}"]
        elif container := self.template.model:
            parts[-1] += f" (not in a container, since {container.host_name}'s cannot be repeated there)"
        for folder, paths in groupby(sorted(self.tls_files, key=posixpath.split), posixpath.dirname):
            parts.append(f"and in {folder}: {', '.join(map(posixpath.basename, paths))}")
        return f"{self.member.name}: install {', '.join(parts)}"


def plan_install(cluster: Cluster, member: Member, template: Template) -> InstallPlan:
    """Returns what the host lacks, and changes nothing. Raises Refused if the install would fail."""
    host = member.host
    plan = plan_without_tls(member, template, place_of(member, template))
    members = others(cluster, member)
    names = certificate_names(plan, [url for other in members for url in peer_urls(other)])
    keys = CaKeys(cluster, template.ca_places)
    missing = joiner.missing_files(host, plan.settings, names, template.read, keys)
    missing |= _missing_token_keys(plan)
    if members:
        build = build_on(host, plan.binary, plan.present) if plan.present else installed_build(members[0])
        planned = joiner.planned_tls(host, plan.settings, missing)
        joiner.require_accepted(planned, build, members, cluster.spec.waive)
    if plan.model:
        clone.files_for(plan.model, plan.place, plan.settings, template.release)  # raises if it cannot
    return replace(plan, tls_files=missing)


def _missing_token_keys(plan: InstallPlan) -> dict[str, bytes]:
    """Returns the JWT keys that the host lacks. With other keys it would reject the members' tokens."""
    host = plan.member.host
    template = plan.template
    missing = {}
    for path in token_keys(plan.settings):
        at_template = template.model.startup.on_host(path) if template.model else path
        wanted = files.read(template.host, at_template)
        own_path = at_template if plan.model else path
        if (present := files.read_if_present(host, own_path)) is None:
            missing[own_path] = wanted
        elif present != wanted:
            what = f"{own_path} is not the JWT key that {template.host.name} has"
            raise Refused(what, host=host.name, advice="move it away, and that key is copied there")
    return missing


def plan_without_tls(member: Member, template: Template, place: Place) -> InstallPlan:
    """Plans the programs, the service and the config of a member at `place`."""
    host = member.host
    spec = member.spec
    config = spec.config or template.config
    model = template.model if template.model and clone.can_clone(template.model, host) else None
    if model:
        place = replace(place, tls_folder=clone.tls_folder(model) or place.tls_folder)
    service = service_on(host, model.service) if model else _service(member)
    if not (model and isinstance(model.startup.definition, Manifest)):  # a pod needs no unit
        service.require_installable()
    if service.is_running():
        advice = "stop it: a package may have started an etcd of its own"
        raise Refused(f"{service.name} is running, and is not in this cluster", host=host.name, advice=advice)
    binary = spec.binary or host.run("command -v etcd", "look for etcd", check=False).text or template.binary
    present = None if model else _release_at(host, binary)
    if present and (present.series != template.release.series or gates.corruption(present)):
        present = None
    require_private(host, [place.data_dir], present or template.release)
    form: ConfigFormat = service.env_format or spec.config_format or "shell"
    if is_yaml(config, spec.config_format):
        form = "yaml"
    settings = settings_at(place, template.settings)
    return InstallPlan(member, template, place, binary, present, config, form, settings, {}, model)


def certificate_names(plan: InstallPlan, peers: Sequence[str]) -> list[str]:
    """Returns the names and addresses that the host's certificates must cover. `peers` are peer URLs."""
    addresses = plan.place.addresses
    names = [*addresses, *addresses.values(), plan.member.name, "localhost", "127.0.0.1"]
    return list(dict.fromkeys(names + joiner.source_addresses(plan.member.host, peers)))


def install(run: Run, plan: InstallPlan, initial_cluster: str) -> None:
    """Writes the host's files, set up to join the members in `initial_cluster`."""
    member = plan.member
    host = member.host
    settings = plan.settings | {"initial-cluster": initial_cluster, "initial-cluster-state": "existing"}
    release = plan.present or plan.template.release
    if plan.model:
        texts = clone.files_for(plan.model, plan.place, settings, release)
        settings = clone.inside(plan.model, settings)
    else:
        texts = {plan.config: fresh_config(settings, release, plan.form, run.cluster.profile.etcd_defaults)}
        texts |= plan.definition
    edits = [FileEdit(host, path, _text_at(host, path), text) for path, text in texts.items()]
    with run.change(InstallEtcd(host=member.name, files=describe(edits))) as change:
        if not (plan.present or plan.model):
            _copy_programs(plan, change)
        write_tls_files(plan, change)
        for edit in edits:
            apply_edit(edit, change)
        host.change(_ownership_script(plan, texts), "prepare the data directory")
        _service(member).reload()
        member.refresh()
        member.close()
        _require_in_effect(plan, settings)


def write_tls_files(plan: InstallPlan, change: Change) -> None:
    for path, content in plan.tls_files.items():
        is_key = path in plan.own_keys or b"PRIVATE KEY" in content
        is_known = path in plan.settings.values() or b"-----BEGIN CERTIFICATE" in content
        mode = 0o644 if is_known and not is_key else 0o600
        files.write(plan.member.host, path, content, mode=mode, aside=aside_path(path, change))


def require_empty(plan: InstallPlan) -> InstallPlan:
    """Returns the plan, or raises Refused if the host holds an etcd's data."""
    if files.exists(plan.member.host, data := f"{plan.place.data_dir}/member"):
        raise Refused(f"{data} holds an etcd's data", host=plan.member.name, advice="move it away")
    return plan


def etcd_host(cluster: Cluster, name: str | None) -> Member:
    """Returns the host of that name under `etcd.hosts` or `etcd.new_hosts`."""
    for spec in (*cluster.spec.etcd_hosts, *cluster.spec.new_etcd_hosts):
        if spec.name == name:
            return cluster.member_on(spec)
    return cluster.member(name)


def _text_at(host: Host, path: str) -> str | None:
    path = next_version(host, path)
    return files.read_text(host, path) if files.exists(host, path) else None


def _release_at(host: Host, binary: str) -> Release | None:
    return reported_release(host.run(f"{quote(binary)} --version", "run etcd", check=False).text)


def _copy_programs(plan: InstallPlan, change: Change) -> None:
    host = plan.member.host
    folder = posixpath.dirname(plan.binary)
    with tempfile.TemporaryDirectory() as scratch:
        programs = plan.template.programs(Path(scratch))
        for name in sorted(programs, reverse=True):  # etcd last: it is what a resumed run looks for
            given = {"etcd": plan.binary, "etcdctl": plan.member.spec.etcdctl}.get(name)
            path = given or f"{folder}/{name}"
            files.write(host, path, programs[name], mode=0o755, aside=aside_path(path, change))
    if not _release_at(host, plan.binary):
        advice = f"install etcd {plan.template.release} for this host's processor"
        raise Refused(f"the copied {plan.binary} does not run", host=host.name, advice=advice)


def _service(member: Member) -> Runtime:
    return service_on(member.host, member.spec.service or "etcd")


def _ownership_script(plan: InstallPlan, texts: dict[str, str]) -> str:
    """Returns a script that makes the data directory, and gives it and the keys to the user of etcd."""
    data = quote(plan.place.data_dir)
    keys = join(plan.own_keys)
    script = f"set -e; mkdir -p -m 700 -- {data}"
    if plan.model:
        look = f"stat -Lc %u:%g -- {quote(plan.template.data_dir)}/member"
        owner = plan.template.host.run(look, "look at the data directory").text
        wrappers = [f"chmod 755 -- {quote(path)}" for path, text in texts.items() if text.startswith("#!")]
        return "; ".join([script, f"chown {quote(owner)} -- {data} {keys}", *wrappers])
    if not plan.definition:
        return script
    user = quote(plan.template.user)
    return f"""{script}
id {user} >/dev/null 2>&1 || useradd --system --no-create-home --home-dir {data} --shell /sbin/nologin {user}
chown {user}: -- {data} {keys}
! command -v restorecon >/dev/null || restorecon -R {data} {quote(plan.place.tls_folder)} {quote(plan.binary)}
"""


def _require_in_effect(plan: InstallPlan, settings: dict[str, str]) -> None:
    configured = plan.member.launch.configured
    for flag in _MUST_APPLY:
        if configured.get(flag) != settings[flag]:
            raise Refused(
                f"{flag} in {plan.config} is overridden by {plan.member.launch.sources.get(flag)}",
                host=plan.member.name,
                advice="remove that override",
            )
