"""What changes at a site between two commands."""

from tests.harness.cluster_file import editing


def _members(operator):
    urls = operator.judge.members()
    return [host for host in operator.lab.all_hosts if host.client_url in urls]


def _writers(operator):
    return [c for name, c in operator.world.neighbours.items() if "v2 writer" in name and c.active]


def _comment(operator, random):
    host = random.choice(_members(operator))
    file = host.master_config if host.master_config.exists() else host.etcd_config
    file.write_text(f"{file.read_text()}# looked at on Tuesday\n")
    return f"adds a comment to {file.name} on {host.name}"


def _setting(operator, random):
    host = random.choice(_members(operator))
    host.etcd_config.write_text(f"{host.etcd_config.read_text()}ETCD_MAX_WALS=7\n")
    return f"sets max-wals on {host.name}, with no restart"


def _restart(operator, random):
    host = random.choice(_members(operator))
    host.stop()
    operator.lab.start_member(host)
    operator.judge.require_writable()
    return f"restarts etcd on {host.name}"


def _crlf(operator, random):
    text = operator.lab.cluster_file.read_text(encoding="utf-8-sig")
    operator.lab.cluster_file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return "saves the cluster file with CRLF and a BOM"


def _lose_local_journal(operator, random):
    for journal in operator.lab.folder.glob("state/journal*"):
        journal.unlink()
    return "goes on from a machine that has no journal"


def _retire_writer(operator, random):
    writer = random.choice(_writers(operator))
    writer.stop()
    with editing(operator.lab) as document:
        others = [p for p in document["migration"].get("prefixes", []) if p["prefix"] != f"/{writer.name}"]
        document["migration"]["prefixes"] = [*others, {"prefix": f"/{writer.name}", "policy": "copy"}]
    return f"stops the writer of /{writer.name}, and lets its keys move"


CHANGES = {
    "a comment": _comment,
    "a setting": _setting,
    "a restart by hand": _restart,
    "CRLF and a BOM": _crlf,
    "the local journal lost": _lose_local_journal,
    "a writer retired": _retire_writer,
}


def possible(operator):
    """Returns the names of the changes that suit the site now. A name comes once for each unit of weight."""
    if _members(operator)[0].role == "embedded":
        return ["a comment"]
    return [name for name in CHANGES if name != "a writer retired" or _writers(operator)]


def make(name, operator, random):
    operator.story.append(f"the operator {CHANGES[name](operator, random)}")
