"""The v2 keys that each application would have left behind. The same options give the same keys."""

import base64
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address
from typing import NamedTuple

HOUR = 3600


class Entry(NamedTuple):
    key: str
    value: str | None  # None for a directory
    ttl: int | None = None  # its own; a directory's TTL does not show on its children


class Layout(NamedTuple):
    fixed: list[Entry]  # what every such cluster has
    numbered: Callable[[int, str, int | None], Entry]  # from a number, filler text and a TTL


def _json(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))


def _object(kind: str, name: str, namespace: str | None = None, **rest: object) -> str:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return _json(kind=kind, apiVersion="v1", metadata=metadata, **rest)


def _generic(number: int, filler: str, ttl: int | None) -> Entry:
    return Entry(f"/lab/{'sessions' if ttl else 'settings'}/{number // 1000}/key-{number}", filler, ttl)


def _kubernetes(number: int, filler: str, ttl: int | None, root: str = "/registry") -> Entry:
    namespace = f"project-{number // 1000}"
    name = f"item-{number}"
    if ttl:
        event = _object("Event", name, namespace, message=filler)
        return Entry(f"{root}/events/{namespace}/{name}", event, ttl)
    config_map = _object("ConfigMap", name, namespace, data={"text": filler})
    return Entry(f"{root}/configmaps/{namespace}/{name}", config_map)


def _kubernetes_fixed(root: str) -> list[Entry]:
    return [
        Entry(f"{root}/namespaces/default", _object("Namespace", "default")),
        Entry(f"{root}/masterleases/192.0.2.99", _object("Endpoints", "192.0.2.99")),
        Entry(f"{root}/pods/emptied-project", None),
    ]


def _openshift(number: int, filler: str, ttl: int | None) -> Entry:
    name = f"item-{number}"
    if number % 3:
        return _kubernetes(number, filler, ttl, "/kubernetes.io")
    if ttl:
        token = _object("OAuthAccessToken", name, userUID=filler)
        return Entry(f"/openshift.io/oauth/accesstokens/{name}", token, ttl + 20 * HOUR)
    namespace = f"project-{number // 1000}"
    route = _object("Route", name, namespace, spec={"path": f"/{filler}"})
    return Entry(f"/openshift.io/routes/{namespace}/{name}", route)


def _patroni(number: int, filler: str, ttl: int | None) -> Entry:
    if ttl:
        member = _json(state="running", role="replica", tags={"note": filler})
        return Entry(f"/service/db-{number}/members/pg1", member, ttl)
    return Entry(f"/service/db-{number}/config", _json(ttl=30, loop_wait=10, note=filler))


def _flannel(number: int, filler: str, ttl: int | None) -> Entry:
    subnet = IPv4Address("10.0.0.0") + number * 256
    lease = _json(PublicIP=f"192.0.2.{number % 250 + 1}", BackendType="vxlan", BackendData={"Note": filler})
    return Entry(f"/coreos.com/network/subnets/{subnet}-24", lease, ttl + 22 * HOUR if ttl else None)


def _ciphertext(text: str) -> str:
    """Vault stores ciphertext, which is not UTF-8, as base64."""
    return base64.b64encode(b"\x00\x00\x00\x01\x02\xff" + text.encode()).decode()


def _vault(number: int, filler: str, ttl: int | None) -> Entry:
    return Entry(f"/vault/logical/mount-{number // 1000}/.secret-{number}", _ciphertext(filler))


def _coredns(number: int, filler: str, ttl: int | None) -> Entry:
    record = _json(host=f"192.0.2.{number % 250 + 1}", ttl=30, text=filler)
    return Entry(f"/skydns/test/zone-{number // 1000}/host-{number}", record, ttl)


LAYOUTS = {
    "generic": Layout([], _generic),
    "kubernetes": Layout(_kubernetes_fixed("/registry"), _kubernetes),
    "openshift": Layout(
        [
            Entry("/openshift.io/leases/controllers", "master-of-old"),
            *_kubernetes_fixed("/kubernetes.io"),
            Entry("/openshift.io/oauth/authorizetokens/code", _object("OAuthAuthorizeToken", "code"), HOUR),
            Entry("/openshift.io/imports/running", None, 2 * HOUR),
            Entry("/openshift.io/imports/running/first", "layer 1"),
            Entry("/openshift.io/imports/running/second", "layer 2", 3 * HOUR),
            Entry("/openshift.io/_schema", "7"),
            Entry("/kubernetes.io/_internal/marker", "hidden from v2 listings"),
            Entry("/kubernetes.io/_internal/_lock", "held", HOUR),
        ],
        _openshift,
    ),
    "patroni": Layout(
        [
            Entry("/service/main/initialize", "7000000000000000001"),
            Entry("/service/main/config", _json(ttl=30, loop_wait=10, retry_timeout=10)),
            Entry("/service/main/leader", "pg1", HOUR),
            Entry("/service/main/members/pg1", _json(state="running", role="master"), HOUR),
            Entry("/service/main/status", _json(optime=50331744)),
            Entry("/service/main/history", "[]"),
        ],
        _patroni,
    ),
    "flannel": Layout(
        [Entry("/coreos.com/network/config", _json(Network="10.0.0.0/8", Backend={"Type": "vxlan"}))],
        _flannel,
    ),
    "vault": Layout(
        [
            Entry("/vault/core/.keyring", _ciphertext("keyring")),
            Entry("/vault/core/.seal-config", _ciphertext("seal")),
            Entry("/vault/core/_lock/00000000000000000007", "vault-1", HOUR),
            Entry("/vault/logical/.dotted/..profile", _ciphertext("a name with a dot of its own")),
        ],
        _vault,
    ),
    "coredns": Layout(
        [
            Entry("/skydns/test/example/www", _json(host="192.0.2.80")),
            Entry("/skydns/test/example/_tcp/_http/web", _json(host="www.example.test", port=80)),
            Entry("/skydns/test/example/_udp/_sip/phone", _json(host="192.0.2.50", port=5060), HOUR),
        ],
        _coredns,
    ),
}


def entries(profile: str, keys: int, value_size: int, ttl_share: float) -> Iterator[Entry]:
    """Yields exactly `keys` keys, and the directories that come before the last of them."""
    layout = LAYOUTS[profile]

    def numbered(number: int) -> Entry:
        filler = hashlib.shake_128(b"%d" % number).hexdigest(value_size // 2 + 1)[:value_size]
        expires = int((number + 1) * ttl_share) > int(number * ttl_share)
        return layout.numbered(number, filler, HOUR + number * 37 % HOUR if expires else None)

    for entry in itertools.chain(layout.fixed, map(numbered, itertools.count())):
        if not keys:
            return
        if entry.value is not None:
            keys -= 1
        yield entry
