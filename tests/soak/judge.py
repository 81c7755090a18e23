"""Judges a site after every attempt, by etcd's own APIs and the hosts' files. It imports nothing of etcdlift.

The modules judge_*.py have the rules. This one decides which of them hold when.
"""

import json
import re
import time
from contextlib import contextmanager, nullcontext, suppress

from ruamel.yaml import YAML

from tests.soak import judge_cluster, judge_hosts
from tests.soak.clients import Application, Master, Writer
from tests.soak.judge_access import Doors
from tests.soak.judge_base import Guilty, patiently, soon
from tests.soak.judge_cluster import Disagreement
from tests.soak.judge_data import Account, Data
from tests.soak.judge_members import Members
from tests.soak.judge_watchers import Watchers
from tests.soak.wire import NoAnswer

__all__ = ["Guilty", "Judge"]

_SAYS_OUTAGE = re.compile(
    r"(?i)all members( then)? stop|etcd (is|will be) down|takes no writes|master is down"
)
_LEAVE_ETCD_ALONE = (
    "status verify plan preflight v2-usage metrics health config backup rehearse survey binaries"
)


def _changes_etcd(words):
    if "--dry-run" in words:
        return False
    return words[0] not in _LEAVE_ETCD_ALONE.split() or bool({"--apply", "--remediate"} & set(words))


def require_rehearsed_way_back(output):
    """A copy whose upgrade has passed must verify and roll back, since nothing else has changed it."""
    faults = (output.get("rehearsal") or {}).get("faults", [])
    if any(fault["stage"] in ("restore", "upgrade") for fault in faults):
        return
    for fault in faults:
        if fault.get("check") != "watchers":  # that refuses by the size of the numbers alone
            raise Guilty(f"a rehearsal's upgrade has passed, and its {fault['stage']} fails: {fault['what']}")


class Judge:
    def __init__(self, world, noting=nullcontext):
        """`noting` goes round each rule whose breach leaves the site fit to go on with."""
        self._noting = noting
        self._members = Members(world.wire, world.lab)
        self.excused = self._members.excused  # by name, why a host or client may differ, or be down or apart
        self._world = world
        self._wire = world.wire
        self._lab = world.lab
        self._secrets = judge_hosts.secrets_of(world.lab)
        self._data = Data()
        self._doors = Doors(world.wire, world.logins)
        self._watchers = Watchers(world.wire)
        self._waived = set()  # every check that the cluster file has ever waived
        self._unfinished = {}  # when each command began that has failed or was killed, by its name
        self._began = self._looked = time.time()  # the last attempt, and the last look at the data
        self._was_excused = False
        self._was_harmed = False  # by a failure, a kill or what was excused, since the last command
        self._rolled_back = None  # the output of a rollback whose losses have yet to be counted
        self._note_first_keys()

    @property
    def listed(self):
        return self._world.listed

    def after_attempt(self, words, status, output):
        """Judges what can be seen now. After exit status 0, that is all that is not excused."""
        ended = time.time()
        began = min([self._began, *self._unfinished.values()])
        changes = _changes_etcd(words)
        if not (self.excused or self._unfinished):
            require_rehearsed_way_back(output)
        self._note(words, status, output)
        self._was_harmed |= self._was_excused or status not in (0, 2, 3)
        if changes and status == 0 and words[0] in ("rollback", "restore") and "--prefix" not in words:
            self._unfinished.clear()
        elif changes and status == 0:
            self._unfinished.pop(words[0], None)
        elif changes and status != 2:
            self._unfinished.setdefault(words[0], self._began)
        if status == 0 and not self._unfinished and not self._members.may_be_down():
            self._look_fully(with_passwords=changes, run=(began, ended) if changes else None)
        else:
            self._glance(with_passwords=changes and status != 2)
        self._began = time.time()

    def after_command(self):
        """Requires that everything works."""
        self._unfinished.clear()
        self._look_fully(with_passwords=False)
        self._data.require_counted(None)  # of a rollback that was given up
        self._doors.forget_purge()
        for client in self._clients():
            if hasattr(client, "faults") and (faults := client.faults(harmed=self._was_harmed)):
                raise Guilty(f"{client.name}: {'; '.join(faults)}")
        self._was_harmed = False

    @property
    def ownerless(self):
        """The first keys that no client writes."""
        return self._data.ownerless.keys()

    def forget(self, key):
        """Gives up a key that was changed by hand."""
        self._data.ownerless.pop(key, None)
        for client in self._clients():
            client.ledger.pop(key, None)

    def members(self):
        return self._members.urls()

    def api(self):
        """Returns the API of the first listed client, once each has just had a write acknowledged."""
        if not self._members.may_be_down():
            began = time.time()
            soon(lambda: self._require_writing(began), "a listed client does not write")
            if len({client.api for client in self._clients() if isinstance(client, Master)}) > 1:
                raise Guilty("some masters write to v2, and others to v3")
        return self.listed[0].api

    def running_members(self):
        return [host for host in judge_hosts.running_members(self._lab) if host.name not in self.excused]

    def require_nothing_stopped(self, hosts):
        """Requires that those of these hosts that are still members run, and that the clients write."""
        if self._members.may_be_down():
            return
        urls = self.members()
        running = self.running_members()
        if stopped := [host.name for host in hosts if host.client_url in urls and host not in running]:
            raise Guilty(f"etcd is left stopped on {', '.join(stopped)}")
        if not self.excused or not self._members.has_alarm():
            self.api()

    def require_writable(self):
        self._members.require_writable()

    def require_no_secret(self, output):
        with self._noting():
            judge_hosts.require_no_secret(self._lab, self._secrets, output)

    def fingerprint(self):
        """Returns what a command that changes nothing must leave as it is."""
        seen = judge_hosts.files_and_services(self._lab, self.listed)
        with suppress(NoAnswer, IndexError):
            url = self._members.serving()[0]
            for api, (keys, _) in ((2, self._wire.v2_nodes(url)), (3, self._wire.v3_keys(url))):
                seen[f"the old keys in v{api}"] = {k: v for k, v in keys.items() if k.endswith("/lasting")}
        return seen

    def require_unchanged(self, before):
        after = self.fingerprint()
        if changed := [name for name in before if after.get(name, before[name]) != before[name]]:
            raise Guilty(f"it should have changed nothing, and has changed {', '.join(changed)}")

    @contextmanager
    def counting_members(self):
        """Goes round an attempt. Yields a list that gets the number of running members, again and again."""
        self._began = time.time()
        self._was_excused |= bool(self.excused)
        with judge_hosts.counting_members(self._lab) as counts:
            yield counts

    def require_quorum_kept(self, counts, size, plans):
        """`size` is the cluster's before the command, which may have made it smaller."""
        fewest = min(counts, default=size)
        if fewest <= size // 2 and not _SAYS_OUTAGE.search(plans):
            with suppress(NoAnswer):
                size = min(size, len(self._wire.members()))
            if fewest <= size // 2:
                raise Guilty(f"only {fewest} of {size} members ran at one moment, and no plan said so")

    def _clients(self):
        others = [client for client in self._world.neighbours.values() if isinstance(client, Writer)]
        return [client for client in (*self.listed, *others) if client.name not in self.excused]

    def _ledger(self):
        return {key: write for client in self._clients() for key, write in client.ledger.copy().items()}

    def _require_writing(self, since):
        listed = [client for client in self._clients() if client in self.listed]
        # A master's last write is read with its ledger.
        if idle := [client.name for client in listed if client.ledger is None or client.last < since]:
            raise NoAnswer(", ".join(idle))

    def _note_first_keys(self):
        url = self.members()[0]
        stores = soon(lambda: self._stores([url], is_half_done=False), "the members cannot be read")
        self._data.note_deadlines(stores.keys)
        has_real_application = self._world.site.profile in ("kubernetes", "patroni")
        owned = self._ledger()
        for key, stored in (stores.keys[2] | stores.keys[3]).items():
            may_change = key in owned or "/items/" in key or "ends" in stored
            if not may_change and (key.startswith("/lab/") or not has_real_application):
                self._data.ownerless[key] = stored.get("value", "")
        self._require_watchers_served(url, [Account(c, {}, [c.api]) for c in self.listed], stores)

    def _note(self, words, status, output):
        """Notes the waivers, the backups that were taken, and the ways back that were asked for."""
        document = YAML(typ="safe").load(self._lab.cluster_file.read_text(encoding="utf-8-sig"))
        self._waived |= set(document.get("waive") or ())
        ledger = self._ledger()
        access = self._world.logins.access
        taken = [file.parent.name for file in self._lab.folder.glob("state/backups/*/manifest.json")]
        if backup := output.get("backup"):
            taken.append(backup["id"])
        for file in self._lab.folder.glob("state/backups/*/increments/*/increment.json"):
            increment = json.loads(file.read_text())["body"]
            taken.append(f"{increment['base']}@{increment['stamp']['v3_revision']}")
        for backup in taken:
            self._data.note_backup(backup, ledger, access, self._began - 1)
        if status == 2 or "--dry-run" in words:
            return
        if words[0] == "restore" and "--prefix" not in words:  # which must leave every ledger as it is
            named = [word for word in words[1:2] if word[0].isdigit()]
            if "--revision" in words:
                named = [f"{name}@{words[words.index('--revision') + 1]}" for name in named]
            backup = output.get("restored") or next(iter(named), None)
            if of_backup := re.search(r"/backups/([^/]+)/data/member/snap/db", " ".join(words)):
                backup = of_backup[1]  # its snapshot was named, which is all of its data
            if "backup-marked" in self._waived:
                self._data.backups.pop(backup, None)  # it may hold anything
            self._data.note_restore(backup, ledger, access, self._began, is_done=status == 0)
        if words[0] == "rollback":
            self._data.note_rollback(self._began, may_discard="--discard-writes" in words)
            if output.get("rolled_back"):
                self._rolled_back = output
        self._doors.may_remove_v2_users |= bool({"--users", "--purge-v2"} & set(words))

    def _look_fully(self, *, with_passwords, run=None):
        """`run` is when a command that has changed etcd began and ended."""
        if self._members.may_be_down():
            return
        self.members()
        self._members.require_one_cluster(only_with_quorum=False)
        if not self.excused:  # a damaged member may have raised an alarm
            self.require_writable()
        began = time.time()
        if not self.excused or not self._members.has_alarm():
            self.api()

        def look():
            urls = self._members.trusted(self._wire.members())
            self._judge(urls, began, with_passwords, run, is_half_done=False)

        soon(look, "the members cannot be read")
        if output := self._rolled_back:
            self._data.require_counted(output.get("discarded_writes"), output["rolled_back"])
            self._rolled_back = None

    def _glance(self, *, with_passwords):
        """Judges the members that have quorum, if there are any, and the clients that run."""
        began = time.time()
        if not self._members.serving():
            return
        self._members.require_one_cluster(only_with_quorum=True)
        with suppress(NoAnswer):
            patiently(lambda: self._require_writing(began), timeout=1.5)

        def look():
            if urls := self._members.serving():
                self._judge(urls, began, with_passwords, None, is_half_done=True)

        try:
            patiently(look, timeout=3)
        except Disagreement as fault:
            raise Guilty(str(fault)) from None
        except NoAnswer:
            pass

    def _stores(self, urls, *, is_half_done):
        return judge_cluster.equal_stores(self._wire, urls, self._world.hidden, is_half_done=is_half_done)

    def _account(self, client, running_since):
        ledger = client.ledger.copy()
        if client not in self.listed:  # its v2 keys may have been copied, and then purged from v2
            return Account(client, ledger, [3] if client.api == 3 else [2, 3])
        if client.last < running_since:
            return Account(client, ledger, [2, 3], is_moving=True)
        return Account(client, ledger, [client.api])

    def _judge(self, urls, running_since, with_passwords, run, *, is_half_done):
        data = self._data
        began = time.time()
        accounts = [self._account(client, running_since) for client in self._clients()]
        stores = self._stores(urls, is_half_done=is_half_done)
        if self._was_excused or self.excused:
            self._forget_strays(accounts, stores)
        possible = [way.moment.access for way in data.ways]
        certain = possible[0] if data.has_gone_back else None
        self._doors.require_same(
            urls,
            self._waived,
            with_passwords=with_passwords or bool(certain),
            certain=certain,
            possible=possible,
            may_discard=data.may_discard,
        )
        if self._rolled_back and "auth" not in self._waived:
            self._doors.require_still_guarded(urls[0], self._ledger())
        self._require_watchers_served(urls[0], accounts, stores)
        data.require_kept(accounts, stores.keys)
        data.note_deadlines(stores.keys)
        if run and not any(getattr(client, "has_kept_alive", False) for client in self._clients()):
            late = data.late_keys(accounts, stores.keys, run[0], run[1] - 2)
            if late and not self._members.has_alarm():  # at its quota, etcd grants no lease
                with self._noting():
                    raise Guilty(f"migrated keys outlive their deadlines: {'; '.join(late[:8])}")
        self._looked = began
        self._was_excused = bool(self.excused)

    def _forget_strays(self, accounts, stores):
        """Gives up what may have been written to an excused member, as the soak's own clients never do."""
        for account in accounts:
            if type(account.client) not in (Writer, Application):
                for key, write in account.ledger.copy().items():
                    if write.at > self._looked and key not in stores.keys[2] and key not in stores.keys[3]:
                        del account.ledger[key]
                        account.client.ledger.pop(key, None)

    def _require_watchers_served(self, url, accounts, stores):
        if "watchers" in self._waived:
            return
        is_kubernetes = self._world.site.profile in ("kubernetes", "openshift")
        for account in accounts:
            if account.client not in self.listed or account.is_moving:
                continue
            with self._noting():
                self._watchers.require_served(
                    url,
                    account,
                    stores.numbers,
                    crosses_stores=is_kubernetes and not isinstance(account.client, Application),
                    is_restored=self._data.has_gone_back,
                )
