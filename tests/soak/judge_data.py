"""Requires every acknowledged write, and keeps what was true at each backup, for the restores to come."""

import time
from typing import NamedTuple

from tests.soak.clients import Write
from tests.soak.judge_base import Guilty, time_of
from tests.soak.judge_ledgers import Moment, faults, gone_back, lateness, moment_of

_LAG = 3  # seconds by which the member that a backup is taken from may be behind
_FENCE = "etcdlift: this data has moved"


class Account(NamedTuple):
    """One client, as it was just before the stores were read."""

    client: object
    ledger: dict
    apis: list  # where its keys may be
    is_moving: bool = False  # it is listed and stopped, so its API is not known


class Way(NamedTuple):
    """How the data may have been replaced since the last look."""

    name: str
    moment: Moment
    began: float
    ended: float
    counts_after: float | None = None  # a rollback must count the later writes that it loses


class Data:
    def __init__(self):
        self.backups = {}  # a moment for each id
        self.ways = []
        self.has_gone_back = False  # one of the ways is certain
        self._taken_unfinished = None  # the way that an attempt has taken before it failed
        self.may_discard = False
        self.ownerless = {}  # the values of the first keys that are in no ledger
        self._set_aside = []  # a moment for each restore
        self._lost = []  # each write that a rollback has discarded, and the words for it
        self._deadlines = {}  # by key and value, as v2 last had them

    def note_backup(self, backup, ledger, access, began):
        """Call it before the attempt that took the backup is noted otherwise."""
        if backup in self.backups:
            return
        if self.ways or self.may_discard:  # the ledger may be out of date
            self.backups[backup] = Moment(None, time.time())
        else:
            since = max(began, time_of(backup) - _LAG)
            self.backups[backup] = moment_of(ledger, access, since, time.time())

    def note_restore(self, backup, ledger, access, began, *, is_done):
        """`backup` is None if it may be any."""
        now = time.time()
        if not self.ways:
            self._set_aside.append(moment_of(ledger, access, began, now))
        began = min([began, *(way.began for way in self.ways)])
        if backup and backup not in self.backups:
            self.backups[backup] = Moment(None, now)
        names = [backup] if backup else sorted(self.backups, reverse=True)
        earlier = [] if is_done else self.ways
        self.ways = [Way(f"the backup {name}", self.backups[name], began, now) for name in names] + earlier
        # An attempt that only finishes such a restore keeps what clients have written since.
        self.has_gone_back = is_done and self._taken_unfinished != f"the backup {backup}"
        if is_done:
            self._taken_unfinished = None

    def note_rollback(self, began, *, may_discard):
        """It may undo a restore."""
        began = min([began, *(way.began for way in self.ways)])
        self.may_discard |= may_discard
        self._taken_unfinished = None
        self.has_gone_back = False
        for moment in self._set_aside:
            self.ways.insert(0, Way("the data before the restore", moment, began, time.time(), moment.until))

    def require_kept(self, accounts, stores):
        """Brings the ledgers up to date with a restore or a discard."""
        found = self._faults(accounts, stores)
        taken = None
        if self.ways and (found or self.has_gone_back):
            taken = self._find_way(accounts, stores)
        if taken and not self.has_gone_back:
            self._taken_unfinished = taken.name
        if found and not taken:
            self._discard(found, stores)
        self.ways = []
        self.has_gone_back = False
        self._require_ownerless(stores)

    def require_counted(self, count, run=None):
        """Requires that undoing that run lost only later writes, and at most `count` if that is known."""
        lost = self._lost
        self._lost = []
        self.may_discard = False
        if older := [said for write, said in lost if run and write.at < time_of(run) - _LAG]:
            raise Guilty(f"writes from before the run that was undone are not kept: {'; '.join(older[:8])}")
        if count is not None and len(lost) > count:
            raise _not_kept([said for _, said in lost], count)

    def note_deadlines(self, stores):
        for key, node in stores[2].items():
            if "ends" in node:
                self._deadlines[key, node.get("value")] = node["ends"]

    def late_keys(self, accounts, stores, began, ended):
        """Returns words for each migrated key that the run between those times has left late."""
        found = []
        for account in accounts:
            for key, write in account.ledger.items():
                stored = stores[3].get(key)
                if 3 not in account.apis or not stored or stored["value"] != write.value:
                    continue
                deadline = self._deadlines.get((key, write.value))
                if not deadline and write.api == 2:
                    deadline = write.expires
                if deadline and (late := lateness(stored, deadline, began, ended)):
                    found.append(f"{key!r} of {account.client.name} expires {late:.0f} s late")
        return found

    def _faults(self, accounts, stores, way=None):
        """Returns the account, the key, the write and the words for each fault."""
        found = []
        for account in accounts:
            ledger = _expected(account, way)
            each = faults(ledger, account.apis, stores, time.time(), is_moving=account.is_moving)
            for key, fault in each.items():
                if _is_current(account, key):
                    write = ledger[key]
                    said = f"{key!r} of {account.client.name}, written at {write.at:.1f}, {fault}"
                    found.append((account, key, write, f"{said} in v{account.apis[0]}"))
        return found

    def _find_way(self, accounts, stores):
        tried = [(self._faults(accounts, stores, way), way) for way in self.ways]
        found, way = min(tried, key=lambda pair: len(pair[0]))
        if found and self.has_gone_back:
            raise Guilty(f"the data is not that of {way.name}: {'; '.join(each[-1] for each in found[:8])}")
        if found:
            return None
        if way.counts_after:
            self._count_losses(accounts, stores, way)
        for account in accounts:
            expected = _expected(account, way)
            for key in account.ledger:
                _settle(account, key, expected.get(key))
        return way

    def _count_losses(self, accounts, stores, way):
        found = self._faults(accounts, stores)
        lost = [(write, said) for _, _, write, said in found if write.at > way.counts_after]
        if lost and not self.may_discard:
            raise _not_kept([said for _, said in lost], 0)
        self._lost += lost

    def _discard(self, found, stores):
        if not self.may_discard:
            raise _not_kept([each[-1] for each in found], 0)
        for account, key, write, said in found:
            if account.is_moving:
                continue  # it is judged once it runs
            self._lost.append((write, said))
            is_gone = all(key not in stores[api] for api in account.apis)
            _settle(account, key, Write(None, write.at, born=write.first_sent) if is_gone else None)

    def _require_ownerless(self, stores):
        for api, keys in stores.items():
            for key in self.ownerless.keys() & keys.keys():
                value = keys[key].get("value", "")
                if value != self.ownerless[key] and not value.startswith(_FENCE):
                    raise Guilty(f"{key!r} has a value in v{api} that nobody wrote")


def _expected(account, way):
    if way is None:
        return account.ledger
    return gone_back(account.ledger, way.moment, way.began, way.ended)


def _is_current(account, key):
    """Returns whether the client has left the key alone while the stores were read."""
    write = account.client.ledger.get(key)
    return write is not None and write.at == account.ledger[key].at


def _settle(account, key, write):
    """Replaces a ledger's entry. None gives the key up."""
    if write == account.ledger[key] or not _is_current(account, key):
        return
    if write:
        account.client.ledger[key] = write
    else:
        account.client.ledger.pop(key, None)


def _not_kept(lost, count):
    return Guilty(f"{len(lost)} writes are not kept, and {count} were given up: {'; '.join(lost[:8])}")
