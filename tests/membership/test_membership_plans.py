from datetime import UTC, datetime, timedelta

import pytest

from etcdlift.cluster.client import ConfigFile
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.health.diagnosis import Metrics, metric_problems
from etcdlift.operations.membership.client_urls import adding, with_urls
from etcdlift.operations.membership.cluster_file import with_hosts_moved
from etcdlift.operations.membership.template import Place, initial_cluster, outside_client_url, settings_at
from etcdlift.spec.formats.yaml_text import read_yaml

PLACE = Place("b", "/data", "/tls", "https://b.test:2380", "https://b.test:2379", {"b.test": "192.0.2.2"})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("https://192.0.2.1:2379", "https://192.0.2.2:2379"),
        ("https://192.0.2.1:2379,http://127.0.0.1:4001", "https://192.0.2.2:2379,http://127.0.0.1:4001"),
        ("https://0.0.0.0:2379", "https://0.0.0.0:2379"),
        ("https://[::]:2379", "https://[::]:2379"),
    ],
)
def test_a_joiner_listens_as_its_model_does_on_its_own_address(theirs, ours):
    assert settings_at(PLACE, {"listen-client-urls": theirs})["listen-client-urls"] == ours


@pytest.mark.parametrize(
    ("advertised", "listening", "outside"),
    [
        ("https://a.test:2379", "https://192.0.2.1:2379", "https://a.test:2379"),
        ("http://127.0.0.1:2379", "http://127.0.0.1:2379,https://192.0.2.1:2378", "https://192.0.2.1:2378"),
        ("http://localhost:2379", "http://0.0.0.0:2379", "http://0.0.0.0:2379"),
        ("http://127.0.0.1:2379", "http://127.0.0.1:2379", None),
        ("http://192.0.2.1:2379", "http://127.0.0.1:2379", None),  # a proxy stands before it
        ("", "", None),
    ],
)
def test_a_joiner_serves_the_network_only_as_its_model_does(advertised, listening, outside):
    settings = {"advertise-client-urls": advertised, "listen-client-urls": listening}
    assert outside_client_url(settings) == outside


def test_a_joiner_takes_the_tuning_and_nothing_that_is_its_models_own():
    template = {"name": "a", "wal-dir": "/a", "force-new-cluster": "true", "discovery-srv": "a.test"}
    template |= {"election-timeout": "2500", "cert-file": "/a.pem", "key-file": "/a-key.pem"}
    template |= {"trusted-ca-file": "/ca.pem", "peer-trusted-ca-file": "/other.pem"}
    found = {
        flag: value for flag, value in settings_at(PLACE, template).items() if not flag.endswith("-urls")
    }
    assert found == {
        "name": "b",
        "data-dir": "/data",
        "election-timeout": "2500",
        "cert-file": "/tls/server.crt",
        "key-file": "/tls/server.key",
        "trusted-ca-file": "/tls/ca.crt",
        "peer-trusted-ca-file": "/tls/peer-trusted-ca.crt",
    }


def test_the_initial_cluster_is_the_same_before_and_after_the_add():
    listed = [ListedMember(1, "a", ("http://a:1", "http://a:2")), ListedMember(2, "", ("http://b:1",))]
    lists = {initial_cluster(listed[:n], "b", ["http://b:1"]) for n in (1, 2)}
    assert lists == {"a=http://a:1,a=http://a:2,b=http://b:1"}


@pytest.mark.parametrize(
    ("text", "moved"),
    [
        (
            "etcd:\n  hosts:\n  - a  # old\n  new_hosts:\n    # rack 2\n    - name: b\n      address: x\n",
            "etcd:\n  hosts:\n  - a  # old\n  # rack 2\n  - name: b\n    address: x\n",
        ),
        (
            "\ufeffetcd:\r\n  new_hosts:\r\n    - b\r\n  hosts:\r\n    - a",
            "\ufeffetcd:\r\n  hosts:\r\n    - a\r\n    - b\r\n",
        ),
        ("etcd:\n  hosts: [a]\n  new_hosts: [b]\n", 'etcd:\n  hosts: ["a", "b"]\n'),
    ],
)
def test_joined_hosts_move_in_the_cluster_file_with_their_comments(text, moved):
    assert with_hosts_moved(text, "file") == moved


def test_joined_hosts_move_within_a_one_line_cluster_file():
    moved = with_hosts_moved('{"etcd": {"hosts": ["a"], "new_hosts": [{"name": "b"}]}}', "file")
    assert read_yaml(moved, "file") == {"etcd": {"hosts": ["a", {"name": "b"}]}}


@pytest.mark.parametrize(
    ("profile", "text", "extended"),
    [
        ("openshift", "etcdClientInfo:\n  urls: [a]\n", 'etcdClientInfo:\n  urls: ["a", "http://b:1"]\n'),
        ("kubernetes", 'A="--etcd-servers=http://a:1"\n', 'A="--etcd-servers=http://a:1,http://b:1"\n'),
        ("kubernetes", "# --etcd-servers=http://a:1\n", None),
        ("vault", 'address = "http://a:1"\n', None),
    ],
)
def test_a_clients_urls_are_extended_once(profile, text, extended):
    assert with_urls(ConfigFile(text, "f"), profile, adding(["http://b:1"])) == extended
    assert with_urls(ConfigFile(extended or text, "f"), profile, adding(["http://b:1"])) == extended


NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("changes", "concern"),
    [
        ({}, None),
        ({"raft_index": 1}, "b: it is 8999 raft entries behind"),
        (
            {"db_size": 80},
            "b: its database fills 80% of the quota (`etcdlift defrag CLUSTER --compact` makes room)",
        ),
        ({"db_size": 800, "quota": None}, None),
        ({"cluster_id": "2"}, "the hosts are not one cluster: a is in 1, b is in 2"),
        ({"certificates": {"/c": NOW + timedelta(days=31)}}, None),
        (
            {"certificates": {"/c": NOW + timedelta(days=2)}},
            "b: /c expires at 2030-01-03 00:00 UTC (see `etcdlift renew-certs CLUSTER`)",
        ),
    ],
)
def test_lag_quota_and_certificates_are_watched(changes, concern):
    well = {"cluster_id": "1", "leader": False, "raft_index": 9000, "db_size": 10, "quota": 100}
    assert metric_problems([Metrics("a", **well), Metrics("b", **well | changes)], NOW) == [concern] * bool(
        concern
    )
