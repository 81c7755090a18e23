"""Changes after which the cluster file no longer tells the truth, and how it is corrected."""

from copy import deepcopy

from ruamel.yaml import YAML

from tests.harness.cluster_file import editing
from tests.soak.clients import Application
from tests.soak.wrongs import Wrong, members

_ABOUT_HOSTS = "`etcd.hosts`|valid counts|listed twice|the lock needs|has no etcd host"
_ABOUT_CLIENTS = "list it again|list its client|stop that client|list that client|and list it|no master or"
_ABOUT_POLICIES = "policy|`migration.prefixes`"
_ABOUT_URLS = "client_url|unhealthy|listed twice|not answer|etcd refused"
_LONG_QUIET_PERIOD = 3  # seconds; an unlisted client is only found if it writes while etcdlift looks


def read(lab):
    return YAML().load(lab.cluster_file)


def _copies(lab):
    return sorted(lab.folder.glob("cluster-copy-*"))


def keep_copy(lab):
    """Keeps today's file, unless the newest copy says the same."""
    copies = _copies(lab)
    if not copies or YAML().load(copies[-1]) != read(lab):
        (lab.folder / f"cluster-copy-{len(copies):03}").write_bytes(lab.cluster_file.read_bytes())


def older_copies(lab):
    """Those that lack a client are left out: only `drop_client` gives etcdlift the time to notice that."""
    today = read(lab)
    contents = {copy: YAML().load(copy) for copy in _copies(lab)}
    differing = [copy for copy, content in contents.items() if content != today]
    return [copy for copy in differing if contents[copy].get("applications") == today.get("applications")]


def _listed_names(lab):
    return {entry["name"] for entry in read(lab)["etcd"]["hosts"]}


def _hosts_differ(operator):
    return _listed_names(operator.lab) != {host.name for host in members(operator)}


def list_the_members(operator):
    """Makes `etcd.hosts` the live members, each as the newest copy has it. Returns what was done."""
    lab = operator.lab
    if not _hosts_differ(operator):
        return ""
    entries = {}
    for file in [*_copies(lab), lab.cluster_file]:
        etcd = YAML().load(file)["etcd"]
        entries |= {entry["name"]: entry for entry in [*etcd.get("new_hosts", []), *etcd["hosts"]]}
    names = [host.name for host in members(operator)]
    empty = [host.name for host in lab.spares if not host.data_dir.joinpath("member").exists()]
    with editing(lab) as document:
        document["etcd"]["hosts"] = [entries[name] for name in names]
        document["etcd"]["new_hosts"] = [entries[name] for name in empty if name in entries]
    return f"lists {', '.join(names)} under `etcd.hosts`"


def _leave_hosts_wrong(operator):
    wrong = Wrong(lambda: list_the_members(operator), _ABOUT_HOSTS, lambda: _hosts_differ(operator))
    operator.unrepaired.append(wrong)


def drop_hosts(operator, random):
    """Mostly two go, so that the count is still a valid one."""
    with editing(operator.lab) as document:
        hosts = document["etcd"]["hosts"]
        dropped = random.sample(list(hosts), min(len(hosts) - 1, random.choice((1, 2, 2, 2))))
        document["etcd"]["hosts"] = [entry for entry in hosts if entry not in dropped]
    _leave_hosts_wrong(operator)
    return f"the cluster file lacks {' and '.join(entry['name'] for entry in dropped)}"


def add_hosts(operator, random):
    with editing(operator.lab) as document:
        added = document["etcd"].pop("new_hosts")
        document["etcd"]["hosts"].extend(added)
    _leave_hosts_wrong(operator)
    return f"the cluster file lists {' and '.join(entry['name'] for entry in added)}, which never joined"


def use_older_copy(operator, random):
    lab = operator.lab
    today = lab.cluster_file.read_bytes()
    older = random.choice(older_copies(lab))
    lab.cluster_file.write_bytes(older.read_bytes())

    def repair():
        lab.cluster_file.write_bytes(today)
        list_the_members(operator)  # a command may have changed them meanwhile
        return "finds the newest copy of the cluster file"

    operator.unrepaired.append(Wrong(repair, _ABOUT_HOSTS, lambda: _hosts_differ(operator)))
    return f"the operator takes an older copy of the cluster file ({older.name})"


def edit_url(operator, random):
    """The URL becomes another member's, or the member's own peer URL."""
    hosts = members(operator)
    host = random.choice(hosts)
    url = random.choice([host.peer_url, *(other.client_url for other in hosts if other != host)])

    def set_url(value):
        with editing(operator.lab) as document:
            for entry in document["etcd"]["hosts"]:
                if entry["name"] == host.name:
                    entry["client_url"] = value
        return f"corrects the `client_url` of {host.name}"

    set_url(url)
    operator.unrepaired.append(Wrong(lambda: set_url(host.client_url), _ABOUT_URLS))
    return f"the cluster file gives {host.name} the `client_url` {url}"


def policies(lab):
    return {entry["prefix"]: entry["policy"] for entry in read(lab)["migration"].get("prefixes", [])}


def set_policy(lab, prefix, policy):
    """None takes the prefix's policy away."""
    with editing(lab) as document:
        entries = [entry for entry in document["migration"].get("prefixes", []) if entry["prefix"] != prefix]
        if policy:
            entries.append({"prefix": prefix, "policy": policy})
        document["migration"]["prefixes"] = entries


def v2_writers(operator):
    return [client for name, client in operator.world.neighbours.items() if "v2 writer" in name]


def retire_writer(operator, random):
    writer = random.choice([writer for writer in v2_writers(operator) if writer.active])
    writer.stop()
    set_policy(operator.lab, writer.prefix, "copy")
    return f"the operator stops the writer of {writer.prefix}, and lets its keys move"


def once_left(lab):
    """Returns the prefixes that have lost the policy `leave`."""
    earlier = [entry for copy in _copies(lab) for entry in YAML().load(copy)["migration"].get("prefixes", [])]
    today = policies(lab)
    left = {entry["prefix"] for entry in earlier if entry["policy"] == "leave"}
    return sorted(prefix for prefix in left if today.get(prefix) != "leave")


def _misstate_policy(operator, prefix, policy):
    lab = operator.lab
    right = policies(lab).get(prefix)
    set_policy(lab, prefix, policy)

    def repair():
        set_policy(lab, prefix, right)
        return f"corrects the policy of {prefix}"

    operator.unrepaired.append(Wrong(repair, _ABOUT_POLICIES))


def put_policy_back(operator, random):
    prefix = random.choice(once_left(operator.lab))
    _misstate_policy(operator, prefix, "leave")
    return f"{prefix} gets the policy `leave` back"


def removable_policies(operator):
    """A listed client's `leave` is left out, since to take that away is to ask for its wave."""
    return [writer.prefix for writer in v2_writers(operator) if writer.prefix in policies(operator.lab)]


def take_policy_away(operator, random):
    prefix = random.choice(removable_policies(operator))
    _misstate_policy(operator, prefix, None)
    return f"the policy of {prefix} is taken away"


def applications(operator):
    return [client for client in operator.world.listed if type(client) is Application]


def waiting_prefixes(operator):
    """Returns the prefixes of listed clients that wait on v2, once another has moved."""
    if all(client.api == 2 for client in operator.world.listed):
        return []
    today = policies(operator.lab)
    return [client.prefix for client in applications(operator) if today.get(client.prefix) == "leave"]


def ask_for_next_wave(operator, random):
    prefix = random.choice(waiting_prefixes(operator))
    set_policy(operator.lab, prefix, None)
    return f"the operator takes `leave` off {prefix}, for the next wave"


def add_client(operator, random):
    """Starts one more copy of an application, on the API that is live, and lists it beside the first."""
    world = operator.world
    first = random.choice(applications(operator))
    name = f"copy{len(world.listed)}"
    client = Application(world.wire, world.lab.folder, name, first.api)
    client.prefix = f"{first.prefix}/{name}"
    with editing(world.lab) as document:
        group = next(g for g in document["applications"] if client.prefix.startswith(g["prefixes"][0]))
        entry = deepcopy(group["hosts"][0]) | client.entry()
        if group["hosts"][0]["switch"]["to_v2"] == "true":  # the application has never used v2
            entry["switch"] = dict(group["hosts"][0]["switch"])
        group["hosts"].append(entry | {"name": name})
    world.stack.callback(client.start().stop)
    world.listed.append(client)
    return f"a client of {client.prefix} is added on v{client.api}, and listed"


def droppable_clients(operator):
    """Returns the places in the file, as section and index, of the clients that write often enough."""
    document = read(operator.lab)
    masters = document.get("masters", {}).get("hosts", [])
    places = [("masters", index) for index in range(len(masters)) if len(masters) > 1]
    names = {client.name for client in applications(operator)}
    groups = document.get("applications", [])
    return places + [("applications", index) for index, group in enumerate(groups) if group["name"] in names]


def drop_client(operator, random):
    lab = operator.lab
    section, index = random.choice(droppable_clients(operator))
    before = read(lab)
    with editing(lab) as document:
        entries = document[section]["hosts"] if section == "masters" else document[section]
        name = entries.pop(index)["name"]
        document["migration"]["quiet_period"] = _LONG_QUIET_PERIOD

    def repair():
        with editing(lab) as document:
            document[section] = before[section]
            document["migration"]["quiet_period"] = before["migration"]["quiet_period"]
        return f"lists {name} under `{section}` again"

    operator.unrepaired.append(Wrong(repair, _ABOUT_CLIENTS))
    return f"the cluster file lacks {name} under `{section}`"
