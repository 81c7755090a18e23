"""Reads and writes the journal's copies on the control machine and the etcd hosts."""

import hashlib
import os
import secrets
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote

from etcdlift.base import LiftError, Refused, Stopped, Transient, attempt_each, each, lazy
from etcdlift.cluster.state.envelope import Damaged
from etcdlift.cluster.state.journal import Journal, new_id
from etcdlift.cluster.state.lock import IF_MAJORITY_IS_LOST
from etcdlift.hosts import Host
from etcdlift.hosts.login import ways_to_name

_NAME = "journal.json"


def choose(
    on_hosts: Mapping[str, bytes], local: Mapping[str, bytes], live_ids: Collection[str]
) -> tuple[Journal | None, list[str]]:
    """Returns this cluster's newest copy, and the places whose copies are damaged or another cluster's."""
    intact: dict[str, Journal] = {}
    copies = {**on_hosts, **local}
    for where, content in copies.items():
        with suppress(Damaged):
            intact[where] = Journal.from_bytes(content, where)
    for journal in intact.values():
        # A renewal of expired certificates begins a journal before etcd can be asked for its id.
        if not journal.cluster_ids and journal.runs and journal.runs[0].policy.tolerates_closed_api:
            journal.cluster_ids = sorted(live_ids)
    matching = {w: j for w, j in intact.items() if not live_ids or set(live_ids) & set(j.cluster_ids)}
    # A journal that `backup` made holds only an identity, and etcd may have been set up anew since.
    with_history = {where: j for where, j in intact.items() if j.runs or not j.identity}
    if not matching and with_history:
        where, other = next(iter(with_history.items()))
        raise Refused(
            f"the journal {where} belongs to cluster {', '.join(other.cluster_ids) or 'unknown'}, "
            f"but these hosts run cluster {', '.join(sorted(live_ids))}",
            advice="check the cluster file's name, hosts and state_dir; if that cluster is gone, "
            f"rename each {_NAME} of it",
        )
    damaged = [where for where in copies if where not in intact]
    if damaged and not matching:
        raise Refused(
            f"every copy of the journal is damaged: {', '.join(damaged)}",
            advice=f"bring back an intact {_NAME} from a machine that ran etcdlift on this cluster",
        )
    if not matching:
        return None, list(intact)
    # The hosts that a recovery has left behind may be a majority, and have no vote.
    lost = tuple(f"{host.name}:" for journal in matching.values() for host in journal.lost)
    voters = [j for where, j in matching.items() if where in on_hosts and not where.startswith(lost)]
    voters = voters or list(matching.values())
    journal_id = Counter(j.id for j in voters).most_common(1)[0][0]
    newest = max((j for j in intact.values() if j.id == journal_id), key=lambda j: (j.sequence, j.saved))
    return newest, damaged + [where for where, j in intact.items() if j.id != journal_id]


def of_other_hosts(content: bytes, fingerprints: Collection[str]) -> bool:
    """Returns whether this is an intact journal that was last saved on none of these hosts."""
    with suppress(Damaged):
        hosts = Journal.from_bytes(content, "the journal on this machine").hosts
        return bool(hosts) and set(hosts).isdisjoint(fingerprints)
    return False


def drop_identity_if_moved(journal: Journal, fingerprints: Collection[str]) -> None:
    """Clears the identity of a journal that was last saved on other hosts. The next save gives a new one.

    Hosts that were cloned look just like hosts that all got new addresses, and a clone must not own the
    backups of its original.
    """
    if journal.identity and set(journal.hosts).isdisjoint(fingerprints):
        journal.former_identities.append(journal.identity)
        journal.identity = ""


class JournalCopies:
    """Loads and saves the journal, on a majority of the etcd hosts and on the control machine."""

    def __init__(
        self,
        hosts: Sequence[Host],
        local_dir: Path,
        leaving: Sequence[Host] = (),
        also_read: Sequence[Host] = (),
    ) -> None:
        """The `leaving` hosts get a copy too, since a cluster file may still list them. They do not count.

        Nor do those in `also_read`, which get no copy and may have a newer one.
        """
        self.distrusted: list[str] = []  # the places whose copies the next save sets aside
        # Whether nothing ties the journal to these hosts: only this machine has it, and it lists no hosts.
        self.unconfirmed = False
        self._hosts = hosts
        self._also_read = also_read
        self._leaving = leaving
        self._local = local_dir / _NAME
        self._majority = len(hosts) // 2 + 1
        self._failed_at: dict[Host, float] = {}

    @lazy
    def fingerprints(self) -> list[str]:
        """Several hashes for each etcd host. They survive a reinstall and a change of name."""

        def of(host: Host) -> list[str]:
            places = (f"{name} {host.spec.state_dir.rstrip('/')}" for name in ways_to_name(host.spec))
            return [hashlib.sha256(place.encode()).hexdigest()[:16] for place in places]

        hosts = [*self._hosts, *self._leaving]
        return sorted({fingerprint for found in each(of, hosts) for fingerprint in found})

    def load(self, live_ids: Collection[str]) -> Journal:
        hosts = [*self._hosts, *self._also_read]
        results = attempt_each(self._read, hosts)
        self._require_majority("read", results[: len(self._hosts)])
        on_hosts = {_place(h): r for h, r in zip(hosts, results, strict=True) if isinstance(r, bytes)}
        try:
            files = [self._local, *sorted(self._local.parent.glob("journal-*.json"))]
            local = {str(file): file.read_bytes() for file in files if file.exists()}
        except OSError as error:
            advice = "run as the user who owns that file, or set another `state_dir`"
            raise Refused(f"could not read {error.filename}: {error.strerror}", advice=advice) from None
        local = {where: copy for where, copy in local.items() if not of_other_hosts(copy, self.fingerprints)}
        journal, self.distrusted = choose(on_hosts, local, live_ids)
        if journal is None:
            return Journal(cluster_ids=sorted(live_ids))
        self.unconfirmed = not (live_ids or journal.hosts or set(on_hosts) - set(self.distrusted))
        drop_identity_if_moved(journal, self.fingerprints)
        return journal

    def disown(self, journal: Journal) -> None:
        """Empties an unconfirmed journal that has proved to be another cluster's. Its file is set aside."""
        for name, value in Journal():
            setattr(journal, name, value)
        self.distrusted.append(str(self._local))
        self.unconfirmed = False

    def save(self, journal: Journal) -> None:
        journal.identity = journal.identity or secrets.token_hex(8)
        self.unconfirmed = False
        journal.hosts = self.fingerprints
        journal.members = [host.name for host in self._hosts]
        journal.lost = [host for host in journal.lost if host.name not in journal.members]
        journal.sequence += 1
        journal.saved = time.time()
        content = journal.to_bytes()
        # A host that is down would cost its connection timeout at every change.
        hosts = [host for host in self._hosts if self._failed_at.get(host, 0) < time.time() - 60]
        if len(hosts) < self._majority:
            hosts = list(self._hosts)
        results = attempt_each(lambda host: self._write(host, content), hosts)
        self._failed_at |= {host: time.time() for host, error in zip(hosts, results, strict=True) if error}
        self._require_majority("write", results)
        attempt_each(lambda host: self._write(host, content), self._leaving)
        try:
            self._write_local(content, journal.identity)
        except OSError as error:
            advice = "make that folder writable and free some space there, or set another `state_dir`"
            raise LiftError(f"could not write {self._local}: {error.strerror}", advice=advice) from None

    def leave_on(self, host: Host, journal: Journal) -> None:
        """Gives a host that is no member the journal as it was last saved, in the place of its own copy."""
        self._write(host, journal.to_bytes())

    def _require_majority(self, verb: str, results: Sequence[object]) -> None:
        errors = [result for result in results if isinstance(result, LiftError)]
        if len(results) - len(errors) < self._majority:
            raise next((e for e in errors if isinstance(e, Stopped)), None) or Transient(
                f"could not {verb} the journal on {self._majority} of the {len(self._hosts)} etcd hosts: "
                + "; ".join(error.headline for error in errors),
                advice=f"bring those hosts back; {IF_MAJORITY_IS_LOST}" if len(self._hosts) > 1 else "",
            )

    @staticmethod
    def _read(host: Host) -> bytes | None:
        path = quote(f"{host.spec.state_dir}/{_NAME}")
        return host.run(f"test ! -e {path} || {{ cat {path} && echo; }}", "read the journal").stdout or None

    def _write(self, host: Host, content: bytes) -> None:
        aside = f"mv {_NAME} {_NAME}.{new_id()}; " if self._take_distrusted(_place(host)) else ""
        script = (
            f"set -e; cd {quote(host.spec.state_dir)}; umask 077; cat > journal.new; "
            f"test $(wc -c < journal.new) = {len(content)}; sync journal.new; "
            f"{aside}mv journal.new {_NAME}; sync ."
        )
        host.change(script, "write the journal", stdin=content, timeout=30)

    def _write_local(self, content: bytes, identity: str) -> None:
        """Clusters with one name share this folder, and the first of them keeps the usual file."""
        target = self._local
        folder = target.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        own = folder / f"journal-{identity}.json"
        if own.exists() or (target.exists() and of_other_hosts(target.read_bytes(), self.fingerprints)):
            target = own
        new = own.with_suffix(".new")
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        for path in list(folder.glob("journal*.json")):
            if self._take_distrusted(str(path)):
                path.rename(f"{path}.{new_id()}")
        new.rename(target)
        sync_to_disk(folder)

    def _take_distrusted(self, place: str) -> bool:
        """Takes a place off `distrusted`. Returns whether it was on it, so its copy must be set aside."""
        if found := place in self.distrusted:
            self.distrusted.remove(place)
        return found


def _place(host: Host) -> str:
    return f"{host.name}:{host.spec.state_dir}/{_NAME}"


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
