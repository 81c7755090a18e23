"""One Patroni cluster as etcd holds it, on whichever API its hosts are configured for."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from etcdlift.base import LiftError, Refused, Transient, printable
from etcdlift.cluster import Client
from etcdlift.cluster.profiles._config import YamlConfig
from etcdlift.etcd.api import Api
from etcdlift.etcd.v3 import rpc

_MARK = "paused_by_etcdlift"


class Entry(NamedTuple):
    value: str
    version: int  # the v2 index or the v3 revision of its last write
    lease: int = 0  # in v3


@dataclass(frozen=True)
class State:
    """A Patroni cluster's keys at one moment."""

    path: str
    entries: dict[str, Entry] = field(repr=False)  # by their paths within the scope

    @property
    def config(self) -> dict[str, Any]:
        return self._document("config")

    @property
    def paused(self) -> bool:
        return str(self.config.get("pause")).lower() in ("true", "on", "yes", "1")

    @property
    def paused_by_us(self) -> bool:
        return bool(self.config.get(_MARK))

    @property
    def leader(self) -> str | None:
        return self.entries["leader"].value if "leader" in self.entries else None

    @property
    def leader_holds_lease(self) -> bool:
        """Whether the leader key is on the lease of the leader's own member key. v2 has no leases."""
        member = self.entries.get(f"members/{self.leader}")
        return member is not None and member.lease == self.entries["leader"].lease

    @property
    def members(self) -> dict[str, dict[str, Any]]:
        keys = [key for key in self.entries if key.startswith("members/")]
        return {key.removeprefix("members/"): self._document(key) for key in keys}

    def _document(self, key: str) -> dict[str, Any]:
        try:
            if isinstance(document := json.loads(self.entries[key].value), dict):
                return document
        except (KeyError, ValueError, RecursionError):
            pass
        raise Refused(
            f"{printable(f'{self.path}/{key}')} is missing, or is not the JSON that Patroni writes",
            advice="check `namespace` and `scope` in Patroni's config, and that Patroni uses this etcd",
        )


@dataclass(eq=False)
class Scope:
    """Where one Patroni cluster keeps its keys, and which of the listed clients are its members."""

    path: str
    on_v3: bool
    clients: dict[str, Client] = field(default_factory=dict)  # by member name

    def read(self, api: Api) -> State:
        return State(self.path, {key[len(self.path) + 1 :]: entry for key, entry in self._entries(api)})

    def set_pause(self, api: Api, seen: State, paused: bool) -> None:
        """Writes the config as patronictl does. Raises Transient if it changed after it was `seen`."""
        if paused:
            config = seen.config | {"pause": True, _MARK: True}
        else:
            config = {name: value for name, value in seen.config.items() if name not in ("pause", _MARK)}
        key = f"{self.path}/config"
        version = seen.entries["config"].version
        value = json.dumps(config, separators=(",", ":"))
        if self.on_v3:
            same = rpc.Compare(key=key.encode(), target=rpc.Compare.MOD, mod_revision=version)
            put = rpc.RequestOp(request_put=rpc.PutRequest(key=key.encode(), value=value.encode()))
            if api.v3.call("Txn", rpc.TxnRequest(compare=[same], success=[put])).succeeded:
                return None
        else:
            try:
                return api.v2.put(key, value=value, prevIndex=version)
            except LiftError as error:
                if "Compare failed" not in error.what:
                    raise
        raise Transient(f"{printable(key)} keeps changing")

    def drop(self, api: Api, seen: State, name: str) -> None:
        """Deletes the leader's or a member's key. In v3 it stays if it was written after it was `seen`."""
        key = f"{self.path}/{name}"
        if not self.on_v3:
            api.v2.delete(key)
            return
        same = rpc.Compare(key=key.encode(), target=rpc.Compare.MOD, mod_revision=seen.entries[name].version)
        delete = rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key.encode()))
        api.v3.call("Txn", rpc.TxnRequest(compare=[same], success=[delete]))

    def _entries(self, api: Api) -> Iterator[tuple[str, Entry]]:
        path = self.path.encode()
        if self.on_v3:
            for kv in api.v3.scan(path + b"/", path + b"0", 0):
                entry = Entry(kv.value.decode(errors="replace"), kv.mod_revision, kv.lease)
                yield kv.key.decode(errors="replace"), entry
        else:
            api.v2.index()  # so that this member has applied the last write
            for node in api.v2.walk(path):
                if node.value is not None:
                    yield node.path, Entry(node.value, node.modified)


def scopes_of(clients: list[Client]) -> list[Scope]:
    """Groups the clients by the Patroni cluster that they belong to."""
    scopes: dict[tuple[str, bool], Scope] = {}
    for client in clients:
        settings = YamlConfig(client.config())
        for needed in (settings.get("scope"), settings.get("name")):
            if not needed.text(""):
                raise needed.bad("is not set: move it from Patroni's environment into this file")
        path = settings.get("namespace").path("/service") + settings.get("scope").path("")
        key = (path + settings.get("citus", "group").path(""), not settings.get("etcd").value)
        scopes.setdefault(key, Scope(*key)).clients[settings.get("name").text("")] = client
    return list(scopes.values())
