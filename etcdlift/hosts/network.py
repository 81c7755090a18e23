"""A host's TCP connections, routes and name look-ups, as the host itself has them."""

import ipaddress
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from shlex import quote

from etcdlift.hosts.host import Host

_FORWARD = """forward() {
  getent ahosts -- "$1" | while read -r address _; do printf 'forward %s %s\\n' "$address" "$1"; done
}"""
_ESTABLISHED = re.compile(r"^ *\d+: (\w{8}|\w{32}):(\w{4}) (\w{8}|\w{32}):(\w{4}) 01 ", re.MULTILINE)


@dataclass(frozen=True)
class Connection:
    local_address: str
    local_port: int
    remote_address: str
    remote_port: int


@dataclass(frozen=True)
class Lookups:
    """What a host's name look-ups returned."""

    forward: frozenset[tuple[str, str]]  # a name in lower case, and an address of it
    reverse: frozenset[tuple[str, str]]  # a name, and the address whose reverse look-up gives it

    def addresses_of(self, name: str) -> set[str]:
        return {address for each, address in self.forward if each == name.lower().removesuffix(".")}

    def names_of(self, address: str) -> frozenset[str]:
        return frozenset(name for name, each in self.reverse if each == address)


def connections(host: Host, pid: int | None, ports: Collection[int]) -> list[Connection]:
    """Returns the established connections from or to these ports, in the network of the process `pid`."""
    either = "|".join(f"{port:04X}" for port in ports)
    folder = f"/proc/{pid or 'self'}/net"
    script = f"printf '\\1\\0' | od -An -tu2; grep -hsE ':({either}) ' {folder}/tcp {folder}/tcp6; true"
    one, _, table = host.run(script, "list etcd's connections").text.partition("\n")
    return parse_connections(table, little_endian=one.strip() == "1")


def parse_connections(table: str, *, little_endian: bool) -> list[Connection]:
    """Returns the established connections in the text of /proc/net/tcp or /proc/net/tcp6."""
    address = partial(kernel_address, little_endian=little_endian)
    return [
        Connection(address(local), int(local_port, 16), address(remote), int(remote_port, 16))
        for local, local_port, remote, remote_port in _ESTABLISHED.findall(table)
    ]


def kernel_address(digits: str, *, little_endian: bool) -> str:
    """Returns the address that /proc/net/tcp or tcp6 prints as these hex digits."""
    words = [bytes.fromhex(digits[at : at + 8]) for at in range(0, len(digits), 8)]
    found = ipaddress.ip_address(b"".join(word[::-1] if little_endian else word for word in words))
    return str(getattr(found, "ipv4_mapped", None) or found)


def route_source(host: Host, address: str) -> str | None:
    """Returns the address that the host would connect from, or None if it has no route or no `ip`."""
    script = f'PATH="$PATH:/usr/sbin:/sbin" ip route get {quote(address)}'
    found = re.search(r"\bsrc (\S+)", host.run(script, f"find the route to {address}", check=False).text)
    return found[1] if found else None


def look_up(host: Host, pid: int | None, names: Iterable[str], addresses: Iterable[str] = ()) -> Lookups:
    """Returns what the host's resolver and the /etc/hosts of the process `pid` say of names and addresses.

    Go reads every line of /etc/hosts, and a container has its own; getent alone would show neither.
    """
    script = f"{_FORWARD}\nsed 's/^/both /' /proc/{pid or 'self'}/root/etc/hosts; echo\n"
    for name in names:
        script += f"forward {quote(name)} &\n"
    for address in addresses:
        script += f"getent hosts -- {quote(address)} | sed 's/^/reverse /' &\n"
    return parse_lookups(host.run(script + "wait", "look up the peers' names").text)


def parse_lookups(text: str) -> Lookups:
    """Returns the look-ups in lines of a hosts file, each preceded by "forward", "reverse" or "both"."""
    forward = set()
    reverse = set()
    for line in text.splitlines():
        try:
            direction, written, *names = line.partition("#")[0].split()
            address = str(ipaddress.ip_address(written))
        except ValueError:
            continue
        for name in (name.removesuffix(".") for name in names):
            if direction != "reverse":
                forward.add((name.lower(), address))
            if direction != "forward":
                reverse.add((name, address))
    return Lookups(frozenset(forward), frozenset(reverse))
