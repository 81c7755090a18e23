"""Keeps `etcd.hosts` in the cluster file true when hosts join or leave, so that other commands know."""

import os
import shutil
import time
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


def without_host(text: str, source: str, name: str) -> str:
    """Returns a cluster file's text without that host under `etcd.hosts`."""
    hosts = parse_tree(text, source).pairs["etcd"][1].pairs["hosts"][1]
    names = [str(host["name"] if isinstance(host, dict) else host) for host in hosts.value]
    kept = [host for host, own in zip(hosts.value, names, strict=True) if own != name]
    plain = set_values(text, source, {("etcd", "hosts"): kept})
    with suppress(BadFile, LookupError, ValueError):  # this keeps comments and layout, where it works
        item = hosts.items[names.index(name)]
        body = text.removeprefix(BOM)
        start = body.rfind("\n", 0, item.start) + 1
        end = body.find("\n", item.end - 1) + 1 or len(body)
        cut = text.removesuffix(body) + body[:start] + body[end:]
        if read_yaml(cut, source) == read_yaml(plain, source):
            return cut
    return plain


def unlist_host(path: Path, name: str) -> bool:
    """Takes a host out of `etcd.hosts`, and keeps the old file. Returns False if that fails."""
    try:
        path = path.resolve()
        text = without_host(path.read_bytes().decode(), str(path), name)
        shutil.copy2(path, f"{path}.before-remove-member-{int(time.time())}")
        _replace(path, text.encode())
    except (OSError, BadFile, UnicodeError, LookupError):
        return False
    return True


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

    def indent(line: str) -> int:
        return len(line) - len(line.lstrip(" "))

    shift = indent(lines[old.items[0].line - 1]) - indent(lines[new.items[0].line - 1])
    moved = [
        " " * max(0, indent(each) + shift) + each.lstrip(" ") for each in lines[key.line : last_line(new)]
    ]
    lines[last_line(old) - 1] += "".join(moved)
    return "".join(lines[: key.line - 1] + lines[last_line(new) :])
