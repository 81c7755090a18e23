"""Keeps `etcd.hosts` in the cluster file true when hosts join or leave, so that other commands know."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from etcdlift.base import BadFile
from etcdlift.cluster.state.copies import JournalCopies
from etcdlift.run.run import Change, Run
from etcdlift.spec.formats.text_file import BOM
from etcdlift.spec.formats.yaml_edit import remove_key, set_values
from etcdlift.spec.formats.yaml_text import Node, parse_tree, read_yaml

_BY_HAND = "Move the hosts under `etcd.new_hosts` to `etcd.hosts` before you run another command."


class AdoptHosts(Change):
    KIND = "adopt-hosts"
    WORDS = "the new hosts in the cluster file"

    path: str  # of the cluster file

    def undo(self, run: Run) -> None:
        path = Path(self.path)
        with suppress(OSError, BadFile, UnicodeError):
            old = _aside(self).read_bytes()
            if path.read_bytes() in (old, with_hosts_moved(old.decode(), str(path)).encode()):
                _replace(path, old)
                return
        run.cluster.observer.say("Take the hosts that this rollback removes out of `etcd.hosts` afterwards.")


def with_hosts_moved(text: str, source: str) -> str:
    """Returns the cluster file's text with `etcd.new_hosts` appended to `etcd.hosts`."""
    etcd = parse_tree(text, source).pairs["etcd"][1]
    hosts = etcd.value["hosts"] + etcd.value["new_hosts"]
    plain = remove_key(set_values(text, source, {("etcd", "hosts"): hosts}), source, ("etcd", "new_hosts"))
    with suppress(BadFile):
        lines = _lines_moved(text.removeprefix(BOM), etcd)  # this keeps comments and layout, where it works
        if read_yaml(lines, source) == read_yaml(plain, source):
            return BOM + lines if text.startswith(BOM) else lines
    return plain


def adopt_hosts(run: Run, cluster_file: str) -> str:
    """Edits the cluster file, and returns a notice that says so or asks the operator to do it.

    The journal is copied to the new hosts first, since a majority of all hosts must have it.
    """
    run.cluster.copies = JournalCopies([member.host for member in run.members], run.spec.local_dir)
    path = Path(cluster_file).resolve()
    with run.change(AdoptHosts(path=str(path))) as change:
        if not path.is_file():  # a saved block
            return _BY_HAND
        try:
            text = with_hosts_moved(path.read_bytes().decode(), str(path))
            shutil.copy2(path, _aside(change))
            _replace(path, text.encode())
        except (OSError, BadFile, UnicodeError, LookupError) as error:
            return f"{path} could not be edited ({error}). {_BY_HAND}"
    return f"{path} now lists them under `etcd.hosts`."


def without_host(text: str, source: str, name: str, group: str = "hosts") -> str:
    """Returns a cluster file's text without that host under `etcd.hosts`, or under another `group`."""
    hosts = _group(text, source, group)
    kept = [host for host, own in zip(hosts.value, _names(hosts), strict=True) if own != name]
    if not kept and group != "hosts":
        return remove_key(text, source, ("etcd", group))
    plain = set_values(text, source, {("etcd", group): kept})
    with suppress(BadFile, LookupError, ValueError):  # this keeps comments and layout, where it works
        start, end = _lines_of(text, hosts, name)
        cut = text[:start] + text[end:]
        if read_yaml(cut, source) == read_yaml(plain, source):
            return cut
    return plain


def with_host_replaced(text: str, source: str, old: str, new: str) -> str:
    """Returns a cluster file's text with `new`, from `etcd.new_hosts`, in the place of `old`."""
    hosts = _group(text, source, "hosts")
    if new in _names(hosts):  # an earlier attempt or the operator has listed it
        return without_host(text, source, old) if old in _names(hosts) else text
    waiting = _group(text, source, "new_hosts")
    entries = dict(zip(_names(hosts), hosts.value, strict=True))
    entries[old] = waiting.value[_names(waiting).index(new)]
    listed = set_values(text, source, {("etcd", "hosts"): list(entries.values())})
    with suppress(BadFile, LookupError, ValueError):  # this keeps comments and layout, where it works
        start, end = _lines_of(text, hosts, old)
        lines = text[slice(*_lines_of(text, waiting, new))].splitlines(keepends=True)
        shift = _indent(text[start:end]) - _indent(lines[0])
        moved = "".join(" " * max(0, _indent(line) + shift) + line.lstrip(" ") for line in lines)
        if not moved.endswith("\n"):
            moved += "\r\n" if "\r\n" in text else "\n"
        if read_yaml(pasted := text[:start] + moved + text[end:], source) == read_yaml(listed, source):
            listed = pasted
    return without_host(listed, source, new, "new_hosts")


def unlist_host(path: Path, name: str) -> bool:
    """Takes a host out of `etcd.hosts`, and keeps the old file. Returns False if that fails."""
    return edit_cluster_file(path, "remove-member", lambda text: without_host(text, str(path), name))


def relist_host(path: Path, old: str, new: str) -> bool:
    """Puts a new host in the place of an old one, and keeps the old file. Returns False if that fails."""
    return edit_cluster_file(
        path, "replace-member", lambda text: with_host_replaced(text, str(path), old, new)
    )


def edit_cluster_file(path: Path, command: str, edit: Callable[[str], str]) -> bool:
    """Edits the file's text, and keeps the old file under the command's name. Returns False if that fails."""
    try:
        path = path.resolve()
        old = path.read_bytes().decode()
        if (new := edit(old)) != old:
            shutil.copy2(path, f"{path}.before-{command}-{int(time.time())}")
            _replace(path, new.encode())
    except (OSError, BadFile, ValueError, LookupError):
        return False
    return True


def _group(text: str, source: str, name: str) -> Node:
    return parse_tree(text, source).pairs["etcd"][1].pairs[name][1]


def _names(hosts: Node) -> list[str]:
    return [str(host["name"] if isinstance(host, dict) else host) for host in hosts.value]


def _lines_of(text: str, hosts: Node, name: str) -> tuple[int, int]:
    """Returns where the lines of a host's entry begin and end."""
    item = hosts.items[_names(hosts).index(name)]
    body = text.removeprefix(BOM)
    start = body.rfind("\n", 0, item.start) + 1
    end = body.find("\n", item.end - 1) + 1 or len(body)
    offset = len(text) - len(body)
    return start + offset, end + offset


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _aside(change: AdoptHosts) -> Path:
    return Path(f"{change.path}.before-scale-up-{int(change.started)}")


def _replace(path: Path, content: bytes) -> None:
    new = Path(f"{path}.etcdlift-new")
    with new.open("wb") as file:
        shutil.copymode(path, new)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)


def _lines_moved(text: str, etcd: Node) -> str:
    _, old = etcd.pairs["hosts"]
    key, new = etcd.pairs["new_hosts"]
    if not (old.items and new.items):
        return text
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = [line + "\n" for line in (text if text.endswith("\n") else text + newline).split("\n")[:-1]]

    def last_line(node: Node) -> int:
        return text.count("\n", 0, node.end - 1) + 1

    shift = _indent(lines[old.items[0].line - 1]) - _indent(lines[new.items[0].line - 1])
    moved = [
        " " * max(0, _indent(each) + shift) + each.lstrip(" ") for each in lines[key.line : last_line(new)]
    ]
    lines[last_line(old) - 1] += "".join(moved)
    return "".join(lines[: key.line - 1] + lines[last_line(new) :])
