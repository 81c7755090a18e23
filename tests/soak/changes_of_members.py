"""Harm to one member of three or more, and how it is repaired by hand."""

import re
import shutil
import tempfile
import time
from pathlib import Path

from etcdlift.etcd import snap
from etcdlift.lab.host import PORTS_PER_HOST, wait_for
from etcdlift.lab.options import MAX_HOSTS
from tests.soak.wrongs import Wrong, answering_members, members, status_of

_MOST_ENTRIES = 2500  # that are written to bring about a snapshot


def _victim(operator, random, hosts):
    """The first host and the leader come up more often, since a tool is likeliest to believe those."""
    statuses = {host: status_of(operator, host) for host in hosts}
    leaders = [host for host, own in statuses.items() if own and own.leader == own.header.member_id]
    return random.choice([*hosts, hosts[0], *leaders])


def _leave_wrong(operator, host, why, repair, **fields):
    def repair_and_tell():
        done = repair()
        if done:
            operator.lab.wait_healthy(host)
        del operator.judge.excused[host.name]
        return done

    operator.judge.excused[host.name] = why
    operator.unrepaired.append(Wrong(repair_and_tell, **fields))


def _stored(operator, host, api):
    wire = operator.world.wire
    return (wire.v2_nodes if api == 2 else wire.v3_keys)(host.client_url)[0]


def _text_to_damage(operator, host, api):
    """Returns a part of a value in a client's ledger. It is in no key, and JSON leaves it alone."""
    stored = _stored(operator, host, api)
    keys = [key for client in operator.world.listed for key in client.ledger.copy() if key in stored]
    for key in sorted(keys, key=lambda key: not key.endswith("/lasting")):
        parts = re.findall(r"[a-z][\w -]{7,}", stored[key].get("value", ""))
        if parts and not any(parts[-1] in name for name in stored):
            return parts[-1].encode()
    return None


def _file_of(host, api):
    """Returns the file from which a member reads that store when it starts, or None."""
    return max(host.data_dir.glob("member/snap/*.snap" if api == 2 else "member/snap/db"), default=None)


def _holds(host, api, text):
    file = _file_of(host, api)
    return bool(file) and text in file.read_bytes()


def _bring_about_snapshot(operator, host):
    before = _file_of(host, 2)
    for _ in range(_MOST_ENTRIES):
        if _file_of(host, 2) != before:
            return
        operator.world.wire.http(host.client_url, "GET", "/v2/keys/absent?quorum=true")  # enters the log


def _replace_on_disk(host, api, old, new):
    host.stop()
    file = _file_of(host, api)
    if api == 2:
        store, metadata = snap.split(file.read_bytes())
        file.write_bytes(snap.join(store.replace(old, new), metadata))
    else:
        file.write_bytes(file.read_bytes().replace(old, new))
    host.start()


def damage(operator, random, api):
    host = _victim(operator, random, members(operator))
    sound = _text_to_damage(operator, host, api)
    if not sound:
        return None
    if api == 2 and not _holds(host, api, sound):
        _bring_about_snapshot(operator, host)
    if api == 2 and not _holds(host, api, sound):
        return None
    rotten = b"~" + sound[1:]
    _replace_on_disk(host, api, sound, rotten)
    operator.lab.wait_healthy(host)

    def differs():
        if host not in answering_members(operator):
            return False
        return any(rotten.decode() in node.get("value", "") for node in _stored(operator, host, api).values())

    def repair():
        if not (differs() or (host in answering_members(operator) and _holds(host, api, rotten))):
            return ""
        if api == 2:
            _bring_about_snapshot(operator, host)
        _replace_on_disk(host, api, rotten, sound)
        return f"gives {host.name} its right values back"

    _leave_wrong(operator, host, f"its v{api} data is damaged", repair, splits=differs)
    return f"a v{api} value rots on {host.name}"


def _data_folders(host):
    """Returns the folders of the snapshots and of the log, wherever the config and its links put them."""
    named = re.findall(r"(?m)^ETCD_WAL_DIR=(.*)", host.etcd_config.read_text())
    wal = Path(named[-1].strip("'\"")) if named else host.data_dir / "member/wal"
    return {"snap": host.data_dir / "member/snap", "wal": wal}


def _files_in(folder):
    return [path for path in folder.glob("*") if path.is_file()]


def _take_data_away(operator, host, why):
    """Stops the member and empties its folders. The repair puts the files back, if they still fit."""
    own = status_of(operator, host).header
    host.stop()
    aside = Path(tempfile.mkdtemp(dir=host.root / "var/lib"))
    for name, folder in _data_folders(host).items():
        (aside / name).mkdir()
        for file in _files_in(folder):
            shutil.move(file, aside / name)

    def is_missed():
        other = next(other for other in answering_members(operator) if other != host)
        listed = operator.world.wire.call(other.client_url, "MemberList")
        if listed.header.cluster_id != own.cluster_id or all(own.member_id != m.ID for m in listed.members):
            return False
        now = status_of(operator, host)
        return not now or now.header.cluster_id != own.cluster_id

    def repair():
        if not is_missed():
            return ""
        if host.pid():
            host.stop()
        for name, folder in _data_folders(host).items():
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            for file in _files_in(folder):
                file.unlink()
            for file in _files_in(aside / name):
                shutil.move(file, folder)
        host.start()
        return f"puts the data of {host.name} back"

    _leave_wrong(operator, host, why, repair, splits=is_missed)


def empty(operator, random):
    host = _victim(operator, random, members(operator))
    _take_data_away(operator, host, "it has lost its data")
    return f"{host.name} loses its data, and is down"


def set_apart(operator, random):
    """A master starts at the first host, and would lose its writes there, so that host is then spared."""
    hosts = members(operator)
    if operator.world.site.profile != "generic":
        hosts = hosts[1:]
    host = _victim(operator, random, hosts)
    _take_data_away(operator, host, "it is in a cluster of its own")
    time.sleep(1.5)  # for its clients to move on to another member
    config = host.etcd_config.read_text()
    alone = f"ETCD_INITIAL_CLUSTER={host.name}={host.peer_url}\nETCD_INITIAL_CLUSTER_STATE=new"
    host.etcd_config.write_text(f"{config}\n{alone}\nETCD_INITIAL_CLUSTER_TOKEN=alone\n")
    host.start()
    wait_for(lambda: operator.lab.healthy(host) or not host.pid(), f"{host.name} to start alone")
    host.etcd_config.write_text(config)
    if not host.pid():  # etcd cannot make a new log on a mount point
        return f"{host.name} loses its data, and is down"
    return f"{host.name} starts empty, in a cluster of its own"


def edit_client_url(operator, random):
    """The new port is the last of those that the lab has reserved."""
    lab = operator.lab
    host = _victim(operator, random, members(operator))
    port = lab.all_hosts[0].ssh_port + MAX_HOSTS * PORTS_PER_HOST - 1
    moved = host.client_url.replace(f":{host.client_port}", f":{port}")
    host.etcd_config.write_text(host.etcd_config.read_text().replace(host.client_url, moved))

    def repair():
        for file in [host.etcd_config, *(each.master_config for each in lab.hosts if each.master_services)]:
            if moved in (text := file.read_text()):
                file.write_text(text.replace(moved, host.client_url))
        if not operator.world.wire.release(moved):
            return f"takes the edit of the client URL on {host.name} back" if host.pid() else ""
        host.stop()
        host.start()
        wait_for(lambda: host in members(operator), f"{host.name} to publish its URL")
        return f"moves {host.name} back to its client URL"

    _leave_wrong(operator, host, "its client URL is edited", repair, cue="take that back|`client_url`")
    return f"the operator edits the client URL on {host.name}, with no restart"
