"""A site's listed clients: starting them, their older keys, and their entries in the cluster file."""

import time
from copy import deepcopy

from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import editing
from tests.soak import patroni
from tests.soak.clients import SECRET, Application, Master, Write, Writer
from tests.soak.kubernetes import ApiServer
from tests.soak.logins import Logins

MASTER_RATE = 1.5  # writes a second
ODD_NAMES = (
    "_hidden",
    "_dir/key",
    "with space",
    "50%?#",
    "ключ鍵",
    "a+b&c=d",
    "line\nbreak",
    "d/" * 40 + "deep",
)
_LIVES = {"lasting": None, "hour": 3600, "minute": 60, "soon": 25}
_NO_ARGUMENTS = "  apiServerArguments:\n"


def logins_for(site, lab, wire):
    """Returns the site's logins, which know who must get a user whenever auth is turned on."""
    ignores_passwords = site.release == "3.2" and not site.ca_file  # then etcdlift too goes by a host's CN
    by_certificate = site.profile == "openshift" or ignores_passwords
    names = [host.name for host in lab.all_hosts]
    if site.tls == "no SAN":
        names.append("localhost")  # the CN of such a peer certificate
    logins = Logins(wire, names if by_certificate else [])
    if site.profile == "patroni":
        logins.accounts[patroni.USER] = patroni.PASSWORD
    return logins


def listed_clients(site, lab, wire, stack):
    """Returns them at work, and the hidden v2 paths among their keys."""
    main = _main_clients(site, lab, wire)
    hidden = _seed(site, wire, main[0])
    listed = list(main)
    if site.waves:
        second = Application(wire, lab.folder, "second")
        hidden += _seed(site, wire, second)
        listed.append(second)
        with editing(lab) as document:
            document.setdefault("migration", {})["prefixes"] = [{"prefix": second.prefix, "policy": "leave"}]
    for client in listed:
        if isinstance(client, Application):
            _list(lab, client)
        if not isinstance(client, Master):
            stack.callback(client.start().stop)
    return listed, hidden


def _main_clients(site, lab, wire):
    api = 3 if site.data == "v3" else 2
    if site.profile == "patroni":
        return [patroni.Patroni(lab, wire, api)]
    if site.profile == "kubernetes":
        return [ApiServer(lab, wire, api)]
    if site.profile == "generic":
        return [Application(wire, lab.folder, "app", api)]
    if api == 3:
        for host in lab.hosts:
            _start_master_on_v3(host)
        for host in lab.hosts:
            wait_for(host.writes, f"the master on {host.name} to write")
    return [_master(host, api) for host in lab.hosts]


def _master(host, api):
    master = Master(host)
    master.api = api
    return master


def _start_master_on_v3(host):
    """The lab has started it on v2, at the rate 0."""
    service = host.master_services[0]
    host.stop(service)
    arguments = f"{_NO_ARGUMENTS}    storage-backend:\n    - etcd3\n"
    host.master_config.write_text(host.master_config.read_text().replace(_NO_ARGUMENTS, arguments))
    launcher = host.launcher(service)
    launcher.write_text(launcher.read_text().replace(f" {host.name} 0", f" {host.name} {MASTER_RATE}"))
    host.start(service)


def _seed(site, wire, owner):
    """Writes the client's older keys, and notes them in its ledger. Returns the hidden paths among them."""
    root = "/kubernetes.io/configmaps/old" if isinstance(owner, Master) else f"{owner.prefix}/old"
    value = f'{{"kind":"ConfigMap","apiVersion":"v1","note":"{SECRET} é"}}'
    sender = Writer(wire, "seed", 0, owner.api)
    for name, ttl in (_LIVES | dict.fromkeys(ODD_NAMES if site.odd_keys else ())).items():
        began = time.time()
        sender.send(wire.urls[0], f"{root}/{name}", value, ttl)
        owner.ledger[f"{root}/{name}"] = Write(value, began, ttl and began + ttl, owner.api)
    return [f"{root}/_hidden", f"{root}/_dir"]


def _list(lab, client):
    entry = client.entry()
    if client.api == 3:  # it has never used v2, so nothing switches it
        entry["switch"] = {"to_v3": "true", "to_v2": "true"}
    with editing(lab) as document:
        first = document["etcd"]["hosts"][0]
        login = {name: deepcopy(first[name]) for name in ("name", "address", "ssh", "state_dir")}
        application = {"name": client.name, "prefixes": [client.prefix], "hosts": [login | entry]}
        document.setdefault("applications", []).append(application)
