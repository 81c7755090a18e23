"""The journal's copies, on the control machine and the etcd hosts, and which of them to believe."""

import os
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote

from etcdlift.concurrency import attempt_each
from etcdlift.errors import LiftError, Refused, Stopped, Transient
from etcdlift.remote.host import Host
from etcdlift.state.envelope import Torn, decode, encode
from etcdlift.state.journal import Journal, new_id

_NAME = "journal.json"


def choose(
    on_hosts: Mapping[str, bytes], local: Mapping[str, bytes], live_ids: Collection[str]
) -> tuple[Journal | None, list[str]]:
    """The newest copy that belongs to this cluster, and the places whose copies are torn or foreign."""
    sound: dict[str, Journal] = {}
    copies = {**on_hosts, **local}
    for where, content in copies.items():
        with suppress(Torn):
            sound[where] = decode(Journal, content, where)
    ours = [(w, j) for w, j in sound.items() if not live_ids or set(live_ids) & set(j.cluster_ids)]
    if not ours and sound:
        where, other = next(iter(sound.items()))
        raise Refused(
            f"the journal {where} belongs to cluster {', '.join(other.cluster_ids) or 'unknown'}, "
            f"but these hosts run cluster {', '.join(sorted(live_ids))}",
            advice="check the cluster file's name, hosts and state_dir; if that cluster is gone, "
            f"rename each {_NAME} of it",
        )
    torn = [where for where in copies if where not in sound]
    if torn and not ours:
        raise Refused(
            f"every copy of the journal is damaged: {', '.join(torn)}",
            advice=f"bring back a sound {_NAME} from a machine that ran etcdlift on this cluster",
        )
    if not ours:
        return None, torn
    votes = Counter(j.id for where, j in ours if where in on_hosts) or Counter(j.id for _, j in ours)
    lineage = votes.most_common(1)[0][0]
    newest = max((j for j in sound.values() if j.id == lineage), key=lambda j: (j.sequence, j.saved))
    return newest, torn + [where for where, j in sound.items() if j.id != lineage]


class JournalCopies:
    def __init__(self, hosts: Sequence[Host], local_dir: Path) -> None:
        self.distrusted: list[str] = []
        self._hosts = hosts
        self._local = local_dir / _NAME
        self._majority = len(hosts) // 2 + 1
        self._failed_at: dict[Host, float] = {}

    def load(self, live_ids: Collection[str]) -> Journal:
        results = attempt_each(self._read, self._hosts)
        self._require_majority("read", results)
        on_hosts = {_place(h): r for h, r in zip(self._hosts, results, strict=True) if isinstance(r, bytes)}
        try:
            local = {str(self._local): self._local.read_bytes()} if self._local.exists() else {}
        except OSError as error:
            raise Refused(f"could not read {self._local}: {error.strerror}") from None
        journal, self.distrusted = choose(on_hosts, local, live_ids)
        return journal or Journal(cluster_ids=sorted(live_ids))

    def save(self, journal: Journal) -> None:
        journal.sequence += 1
        journal.saved = time.time()
        content = encode(journal)
        # A host that is down would cost its connection timeout at every change.
        hosts = [host for host in self._hosts if self._failed_at.get(host, 0) < time.time() - 60]
        hosts = hosts if len(hosts) >= self._majority else list(self._hosts)
        results = attempt_each(lambda host: self._write(host, content), hosts)
        self._failed_at |= {host: time.time() for host, error in zip(hosts, results, strict=True) if error}
        self._require_majority("write", results)
        try:
            self._write_local(content)
        except OSError as error:
            raise LiftError(f"could not write {self._local}: {error.strerror}") from None

    def _require_majority(self, verb: str, results: Sequence[object]) -> None:
        errors = [result for result in results if isinstance(result, LiftError)]
        if len(results) - len(errors) < self._majority:
            raise next((e for e in errors if isinstance(e, Stopped)), None) or Transient(
                f"could not {verb} the journal on {self._majority} of the {len(self._hosts)} etcd hosts: "
                + "; ".join(error.headline for error in errors)
            )

    @staticmethod
    def _read(host: Host) -> bytes | None:
        path = quote(f"{host.spec.state_dir}/{_NAME}")
        return host.run(f"test ! -e {path} || {{ cat {path} && echo; }}", "read the journal").stdout or None

    def _write(self, host: Host, content: bytes) -> None:
        aside = f"mv {_NAME} {_NAME}.{new_id()}; " if self._forget(_place(host)) else ""
        script = (
            f"set -e; cd {quote(host.spec.state_dir)}; umask 077; cat > journal.new; "
            f"test $(wc -c < journal.new) = {len(content)}; sync journal.new; "
            f"{aside}mv journal.new {_NAME}; sync ."
        )
        host.change(script, "write the journal", stdin=content, timeout=30)

    def _write_local(self, content: bytes) -> None:
        self._local.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        new = self._local.with_suffix(".new")
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if self._forget(str(self._local)):
            self._local.rename(f"{self._local}.{new_id()}")
        new.rename(self._local)
        sync_to_disk(self._local.parent)

    def _forget(self, place: str) -> bool:
        """Whether the copy there must be set aside first."""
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
