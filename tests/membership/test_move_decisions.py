"""The texts that a move edits, and its judgement of who is connected."""

from random import Random
from types import SimpleNamespace

import pytest

from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.listed import moved_hosts
from etcdlift.cluster.state.journal import Journal, RunRecord
from etcdlift.cluster.v2_traffic import Caller
from etcdlift.etcd.config.diff import config_diff
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.membership.client_urls import Departure
from etcdlift.operations.membership.cluster_file import with_host_replaced
from etcdlift.operations.membership.follow import only_here, with_present_urls
from etcdlift.operations.membership.join import JoinMember
from etcdlift.operations.membership.leave import DropMember, MoveMember
from etcdlift.operations.membership.patroni_urls import redirected, urls_of, variables_in, with_variables
from etcdlift.run.revert import merge
from etcdlift.spec.formats.text_file import BOM


def old_to(new):
    return lambda url: new if url in ("http://old:2379", "http://[fd00::1]:2379") else url


@pytest.mark.parametrize(
    ("settings", "new", "changed"),
    [
        ({"hosts": "old:2379, b:2379"}, "http://new:2379", {"hosts": "new:2379, b:2379"}),
        ({"hosts": ["b", "old"]}, "http://new:2379", {"hosts": ["b", "new"]}),
        ({"hosts": ["b", "old"], "port": 2379}, "http://new:4001", {"hosts": ["b", "new:4001"]}),
        ({"hosts": "[old:2379,[fd00::1]:2379]"}, "http://new:2379", {"hosts": "[new:2379,new:2379]"}),
        ({"host": "old", "port": 2379}, "http://new:4001", {"host": "new", "port": 4001}),
        ({"host": "old:2379"}, "http://[fd00::2]:2379", {"host": "[fd00::2]:2379"}),
        ({"url": "http://me:old@old:2379/"}, "http://new:1", {"url": "http://me:old@new:1/"}),
        ({"proxy": "http://old"}, "http://new:2379", {"proxy": "http://new"}),
        ({"hosts": "older:2379,old:2380,x.old:2379"}, "http://new:2379", {}),
        ({"host": "old"}, "https://new:2379", {}),
    ],
)
def test_patroni_keeps_its_spelling(settings, new, changed):
    assert redirected(settings, old_to(new)) == changed


def test_patroni_ends_up_with_just_the_urls_that_were_asked_for():
    random = Random(0)
    for _ in range(300):
        hosts = [
            random.choice(["old", "b", "10.0.0.1", "[fd00::1]"]) + random.choice(["", ":2379", ":1"])
            for _ in "abc"
        ]
        form = random.choice(
            [{"hosts": hosts}, {"hosts": ",".join(hosts)}, {"host": hosts[0]}, {"url": f"http://{hosts[0]}"}]
        )
        settings = form | random.choice([{}, {"port": 2379}, {"port": 1}])
        redirect = old_to(random.choice(["http://new:2379", "http://new:7", "http://[fd00::2]:1"]))
        assert urls_of(settings | redirected(settings, redirect)) == list(map(redirect, urls_of(settings)))


@pytest.mark.parametrize(
    "line",
    [
        "PATRONI_ETCD3_HOSTS=HERE:2379,b:2379\r\n",
        "PATRONI_ETCD3_HOSTS=b:2379, HERE:2379\n",
        """export PATRONI_ETCD3_HOSTS="'HERE:2379','b:2379'" # old\n""",
        """PATRONI_ETCD3_HOSTS="b:2379","HERE:2379"\n""",
        'Environment="PATRONI_ETCD3_HOSTS=b:2379, HERE:2379" "PATRONI_NAME=old"\n',
        "Environment=PATRONI_ETCD3_HOSTS=HERE PATRONI_NAME=old\n",
        "PATRONI_ETCD3_HOSTS=HERE\n#PATRONI_ETCD3_HOSTS=old:2379\n",
    ],
)
def test_a_variable_is_edited_where_it_stands(line):
    text = line.replace("HERE", "old")
    variables = variables_in(text)
    changed = redirected({"hosts": variables["etcd3", "hosts"]}, old_to("http://new:2379"))
    assert with_variables(text, variables, {("etcd3", "hosts"): changed["hosts"]}) == line.replace(
        "HERE", "new"
    )


@pytest.mark.parametrize(
    "text", ["etcd:\n  url: http://me:hunter2@HERE\n", "PATRONI_ETCD_URL=http://me:hunter2@HERE\n"]
)
def test_a_login_in_an_address_is_not_shown(text):
    assert "hunter2" not in config_diff("file", text.replace("HERE", "old"), text.replace("HERE", "new"))


_FILE = "etcd:\n  hosts:\n    - a  # first\n    - b\n  new_hosts:\n  - name: x  # ours\n    address: y\n"
_MOVED = "etcd:\n  hosts:\n    - name: x  # ours\n      address: y\n    - b\n"


@pytest.mark.parametrize("saved", [str, lambda text: BOM + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("text", "moved"),
    [
        (_FILE + "name: c\n", _MOVED + "name: c\n"),
        (_FILE + "  - z  # later\n", _MOVED + "  new_hosts:\n  - z  # later\n"),
        ("etcd:\n  hosts: [a]\n  new_hosts: [z, x]\n", 'etcd:\n  hosts: ["x"]\n  new_hosts: ["z"]\n'),
        ("etcd:\n  hosts:\n  - a\n  - x\n", "etcd:\n  hosts:\n  - x\n"),
    ],
)
def test_the_new_host_takes_the_place_of_the_old_in_the_cluster_file(text, moved, saved):
    assert with_host_replaced(saved(text), "file", "a", "x") == saved(moved)
    assert with_host_replaced(saved(moved), "file", "a", "x") == saved(moved)


@pytest.mark.parametrize(
    ("url", "gone", "staying"),
    [("alias", True, False), ("b", False, True), ("both", False, False), ("proxy", False, False)],
)
def test_a_name_is_judged_by_where_it_leads(url, gone, staying):
    addresses = {"a": {"1"}, "alias": {"1"}, "b": {"2"}, "both": {"1", "2"}, "proxy": {"3"}}
    departure = Departure(
        ["a"], ["http://a:2379"], [ListedMember(2, "b", ("http://b:1",), ("http://b:2379",))]
    )
    assert departure.is_gone(f"http://{url}:2379", "client", addresses.get) == gone
    assert departure.is_staying(f"http://{url}:2379", False, addresses.get) == staying


def test_loopback_on_another_member_is_another_client():
    elsewhere = [Caller("b", "127.0.0.1", 1, ["b"]), Caller("b", "10.0.0.8", 1, [])]
    assert only_here({"127.0.0.1", "10.0.0.8", "10.0.0.9"}, elsewhere, "a") == {"127.0.0.1", "10.0.0.9"}
    assert only_here({"127.0.0.1"}, [Caller("b", "10.0.0.1", 1, ["a"])], "a") == set()


def test_a_host_counts_as_left_from_its_removal_until_it_joins_again():
    record = RunRecord(flow="replace-member", changes=[MoveMember(host="a", key="x"), JoinMember(host="x")])
    journal = Journal(runs=[record])
    assert moved_hosts(journal) == {}
    journal.runs[0].changes.append(DropMember(host="a"))
    assert moved_hosts(journal) == {"a": "x"}
    journal.runs.append(RunRecord(flow="scale-up", changes=[JoinMember(host="a")]))
    assert moved_hosts(journal) == {}


@pytest.mark.parametrize(
    ("profile", "then", "now", "restored"),
    [
        ("patroni", "etcd:\n  host: a\n", "etcd3:\n  host: x\n", "etcd:\n  host: x\n"),
        (
            "kubernetes",
            "--etcd-servers=http://a:1",
            "--etcd-servers=http://x:1 --v3",
            "--etcd-servers=http://x:1",
        ),
        ("vault", "a", "x", "a"),
    ],
)
def test_a_restored_config_keeps_the_present_addresses(profile, then, now, restored):
    client = SimpleNamespace(application=SimpleNamespace(profile=profile))
    assert with_present_urls(client, ConfigFile(now, "file"), then) == restored


def test_a_rollback_to_v2_keeps_the_address_that_patroni_got_since():
    assert merge("etcd3:\n  host: a\n", "etcd3:\n  host: x\n", "etcd:\n  host: a\n") == "etcd:\n  host: x\n"
