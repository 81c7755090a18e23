"""Makes the cluster file describe the recovered cluster, so that `scale-up` can follow."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from etcdlift.base import BadFile
from etcdlift.spec.formats.text_file import BOM
from etcdlift.spec.formats.yaml_edit import remove_item, set_values
from etcdlift.spec.formats.yaml_text import Node, parse_tree, read_yaml

_CLIENT_GROUPS = ("masters", "clients", "nodes")


def to_rejoin(offered: int, ready: Sequence[str], unreached: Sequence[str]) -> list[str]:
    """Returns the lost hosts to add to the `offered` new hosts, so that the cluster can grow to 3 or 5."""
    had_five = len(ready) + len(unreached) >= 4
    wanted = 4 if offered > 2 or (had_five and offered + len(ready) >= 4) else 2
    return [*ready, *unreached][: max(0, wanted - offered)]


def recovered_text(
    text: str,
    source: str,
    lost: Collection[str],
    rejoin: Mapping[str, Mapping[str, str]],
    gone: Collection[str],
) -> str:
    """Returns the file without the `lost` under `etcd.hosts`, and without the clients and nodes on `gone`.

    Those in `rejoin` move to `etcd.new_hosts`, with these settings unless they have their own.
    """
    document = read_yaml(text, source)
    etcd = document["etcd"]
    entries = {_name(host): host for host in etcd["hosts"]}
    moved = []
    for name, settings in rejoin.items():
        own = entries[name] if isinstance(entries[name], dict) else {"name": name}
        moved.append(own | {key: value for key, value in settings.items() if key not in own | etcd})
    text = _without(text, source, "etcd", lost)
    for section in (*_CLIENT_GROUPS, "applications"):
        text = _without(text, source, section, gone)
    if moved:
        text = set_values(text, source, {("etcd", "new_hosts"): [*(etcd.get("new_hosts") or ()), *moved]})
    return text


def _name(host: Any) -> str:
    return str(host["name"] if isinstance(host, dict) else host)


def _without(text: str, source: str, section: str, names: Collection[str]) -> str:
    """Returns the text without these hosts in a section, which is one group of hosts or a list of such."""

    def less(group: Any) -> Any:
        if not (group and group.get("hosts")):
            return group
        return group | {"hosts": [host for host in group["hosts"] if _name(host) not in names]}

    old = read_yaml(text, source).get(section)
    new = [*map(less, old)] if isinstance(old, list) else less(old)
    if new == old:
        return text
    if isinstance(new, list):
        plain = set_values(text, source, {(section,): new})
    else:
        plain = set_values(text, source, {(section, "hosts"): new["hosts"]})
    with suppress(BadFile):  # this keeps comments and layout, where it works
        cut = text.removeprefix(BOM)
        while found := _first_item(parse_tree(cut, source).pairs[section][1], names):
            cut = remove_item(cut, *found)
        if read_yaml(cut, source) == read_yaml(plain, source):
            return BOM + cut if text.startswith(BOM) else cut
    return plain


def _first_item(section: Node, names: Collection[str]) -> tuple[Node, int] | None:
    """Returns a list of hosts, and the place in it of one with such a name."""
    for group in section.items or [section]:
        if "hosts" in group.pairs:
            hosts = group.pairs["hosts"][1]
            for at, item in enumerate(hosts.items):
                if _name(item.value) in names:
                    return hosts, at
    return None
