"""Writes new certificates, restarts a member that goes on serving the old ones, and proves what it serves."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from pydantic import Field

from etcdlift.base import AtRisk, LiftError, Refused, Release, Transient, attempt_each, keep_trying
from etcdlift.cluster import FileEdit, Member, probe
from etcdlift.cluster.converge import require_same_identity
from etcdlift.cluster.healthy import require_healthy
from etcdlift.cluster.quorum import ELECTION_WAIT
from etcdlift.hosts import files
from etcdlift.operations.certificates.held import Port, read_ports
from etcdlift.operations.certificates.successors import Replacement
from etcdlift.run import hooks
from etcdlift.run.edit_files import EditsFiles, apply_edit, aside_path, describe, revert_edits
from etcdlift.run.member_restart import Restart, restart_member
from etcdlift.run.members import require_startable, start_member, stop_member
from etcdlift.run.run import Change, Run

_TO_REJOIN = 3.0  # seconds for a member that may have no peer to join yet


class ReplaceCertificates(EditsFiles):
    KIND = "replace-certificates"
    WORDS = "the new certificates"

    serials: list[str] = Field(default_factory=list)  # of the new ones
    keys: list[str] = Field(default_factory=list)  # the key files that are replaced too
    old_expiry: float = 0  # the earliest

    @property
    def after_expiry(self) -> bool:
        return self.old_expiry <= self.started

    def at_risk(self, run: Run) -> list[AtRisk]:
        if self.old_expiry > time.time():
            return []
        what = "its old certificates have expired, and would shut out its peers and clients"
        return [AtRisk(what, "finish it with `etcdlift renew-certs CLUSTER`", self.host)]

    def after_kill(self, run: Run) -> None:
        """Puts the old files back if a new key may lie beside an old certificate."""
        if self.keys:
            self.undo(run)
            run.mark_undone(self)

    def undo(self, run: Run) -> None:
        member = run.member(self.host)
        revert_edits(member.host, self)
        for path in self.keys:
            if files.exists(member.host, aside_path(path, self)):
                files.copy(member.host, aside_path(path, self), path)
        member.close()


class RestartForCertificates(Restart):
    KIND = "restart-for-certificates"
    WORDS = "the restart with new certificates"

    def revert_config(self, run: Run) -> None:
        if replaced := run.journal.run_of(self).find(ReplaceCertificates, self.host):
            replaced.undo(run)


class RestartAfterExpiry(Change):
    """The restart of a member that serves an expired certificate. Its old files are never put back."""

    KIND = "restart-after-expiry"
    WORDS = "the restart after a certificate's expiry"

    def after_kill(self, run: Run) -> None:
        start_member(run.member(self.host), len(run.members), 0, ready=None)
        run.mark_done(self)


def install(run: Run, member: Member, replacements: Sequence[Replacement]) -> None:
    """Replaces the files, with their owners and modes. The old ones stay beside them."""
    if not (replacements or run.unfinished(ReplaceCertificates, member.name)):
        return
    edits = [FileEdit(member.host, one.old.path, one.old.text, one.text) for one in replacements]
    keys = [one.old.key_path for one in replacements if one.key]
    serials = [one.leaf.serial for one in replacements]
    expiry = min((one.old.leaf.expiry.timestamp() for one in replacements), default=0)
    new = ReplaceCertificates(host=member.name, files=describe(edits), old_expiry=expiry)
    with run.change(new) as change, run.uninterrupted():
        change.serials = sorted({*change.serials, *serials})
        change.keys = sorted({*change.keys, *keys})
        run.save()
        for one, edit in zip(replacements, edits, strict=True):
            if one.key:
                aside = aside_path(one.old.key_path, change)
                files.write(member.host, one.old.key_path, one.key, aside=aside)
            apply_edit(edit, change)
    member.close()  # etcdlift's next login reads the new files


def stopped_by_expiry(run: Run, member: Member) -> bool:
    """Returns whether a member whose certificate had expired is stopped, and by no other half-done run."""
    others = [record for record in run.journal.open_runs if record is not run.record]
    return not (any(record.unfinished for record in others) or member.service.is_running())


def start_stopped(run: Run, member: Member) -> None:
    """Starts a member without waiting for it. A failure is only told, since the others may have quorum."""
    try:
        start_member(member, len(run.members), 0, ready=None)
    except Refused as refusal:
        run.cluster.observer.say(f"{member.name} stays stopped: {refusal.what}")


def require_same_start(cluster_size: int, member: Member) -> None:
    """Raises Refused unless the member would come back as it is. It does not use etcd's API."""
    require_startable(member, cluster_size)
    require_same_identity(member.launch)
    if (running := process_release(member)) != (installed := member.launch.installed):
        raise Refused(
            f"it needs a restart, but runs etcd {running} and would restart as {installed}",
            host=member.name,
            advice=f"put etcd {running} back in the place of the new program",
        )


def process_release(member: Member) -> Release:
    """Returns the release of the running process, or else the installed one. It does not use etcd's API."""
    if pid := member.launch.pid:
        said = member.host.run(f"/proc/{pid}/exe --version", "ask etcd for its version", check=False).text
        with suppress(Refused):
            return Release.parse(said.partition("\n")[0].rpartition(" ")[2])
    return member.launch.installed


def reloads(release: Release) -> bool:
    """Returns whether the release serves a replaced certificate to every new connection, with no restart."""
    return release >= (3, 3, 4) or (3, 2, 19) <= release < (3, 3)


def restart_if_stale(run: Run, member: Member) -> bool:
    """Restarts the member if it serves another certificate than its file holds. Returns whether it did."""
    ports = read_ports(member)
    blind = run.unfinished(RestartAfterExpiry, member.name)
    guarded = run.unfinished(RestartForCertificates, member.name)
    if not (blind or guarded or any(port.is_stale for port in ports)):
        return False
    require_same_start(len(run.members), member)
    if blind or any(port.serves_expired for port in ports):
        with hooks.around(run, member, must_go_on=True):
            _restart_after_expiry(run, member)
    else:
        if not guarded:
            require_healthy(run.members, run.spec.waive, may_be_full=True)
        restart_member(run, RestartForCertificates(host=member.name), [], member.launch.installed)
    return True


def _restart_after_expiry(run: Run, member: Member) -> None:
    """Restarts a member without asking the others, which cannot be asked while theirs have expired too."""
    timeout = run.spec.health.nodeStartupTimeout
    seen = attempt_each(partial(read_ports, peer_only=True), [m for m in run.members if m is not member])
    ports = [port for found in seen if isinstance(found, list) for port in found]
    can_join = not any(port.serves_expired for port in ports)
    with run.change(RestartAfterExpiry(host=member.name)):
        stop_member(member, run.members)
        start_member(member, len(run.members), timeout, ready=probe if can_join else None)
        if not can_join:
            keep_trying(lambda: _require_served(member, read_ports(member, peer_only=True)), ELECTION_WAIT)
            with suppress(Transient):
                keep_trying(lambda: probe(member, 1), _TO_REJOIN)


def prove(member: Member) -> list[Port]:
    """Returns the ports once each serves the certificate in its file. A stopped member has none."""

    def look() -> list[Port]:
        ports = read_ports(member) if member.service.is_running() else []
        _require_served(member, ports)
        return ports

    return keep_trying(look, ELECTION_WAIT)


def _require_served(member: Member, ports: Sequence[Port]) -> None:
    for port in ports:
        if port.served is None:
            raise Transient(f"etcd does not answer with its {port.role} certificate", host=member.name)
        if port.is_stale:
            what = f"etcd serves another {port.role} certificate than the one in its file"
            advice = "if a proxy stands in front of etcd, name etcd's own port in `client_url`"
            raise LiftError(what, host=member.name, advice=advice)


def finish(run: Run, unreached: Sequence[LiftError], ending_cas: Sequence[Refused]) -> None:
    """Ends the run, whatever else is wrong. Raises if a member or a CA still needs renewing."""
    run.finish()
    gone = {error.host for error in unreached}
    for member in run.members:
        advice = f"bring it back and run this again, or run `etcdlift remove-member CLUSTER {member.name}`"
        if member.name in gone:
            what = "SSH does not reach it, so its certificates were left"
            raise LiftError(what, host=member.name, advice=advice)
        if not member.service.is_running():
            raise LiftError("etcd is stopped", host=member.name, advice=advice)
    if ending_cas:
        raise ending_cas[0]
