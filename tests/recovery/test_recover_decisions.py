"""The decisions of `recover` that need no cluster."""

import json
from contextlib import nullcontext
from random import Random
from types import SimpleNamespace

import pytest

from etcdlift.base import Refused
from etcdlift.cluster import Findings
from etcdlift.cluster.lost import require_none_listed
from etcdlift.cluster.state.copies import choose
from etcdlift.cluster.state.journal import Journal, JournalEntry, LostHost, RunRecord
from etcdlift.cluster.stored_members import members_in
from etcdlift.cluster.survivors import Log, Remains
from etcdlift.cluster.topology import HostFacts
from etcdlift.etcd import records
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.recover.cluster_file import recovered_text, to_rejoin
from etcdlift.operations.recover.plan import check_furthest, lost_hosts
from etcdlift.spec.formats.yaml_text import read_yaml


@pytest.mark.parametrize(
    ("own", "other", "is_refused"),
    [
        (("new", 2, 50), ("new", 2, 50), False),
        (("new", 2, 50), ("new", 2, 51), True),
        (("new", 3, 50), ("new", 2, 90), False),  # the longer log is a deposed leader's
        (("new", 2, 90), ("new", 3, 50), True),
        (("new", 2, 5), ("old", 9, 900), False),
        (("old", 9, 900), ("new", 2, 5), True),
        (("new", 2, 50), ("strange", 1, 1), True),
        (("new", 2, 50), None, False),
    ],
)
def test_a_survivor_is_refused_if_another_may_have_more(own, other, is_refused):
    found = [
        Remains(name, True, log=log and Log(log[0], 1, *log[1:])) for name, log in (("a", own), ("b", other))
    ]
    for waived in ([], ["behind"]):
        findings = Findings(waived)
        check_furthest(found, ["old", "new"], findings)
        assert bool(findings.errors) == (is_refused and not waived)


def test_lost_hosts_do_not_outvote_the_survivors_journal():
    former = Journal(id="former", sequence=9, cluster_ids=["old"]).to_bytes()
    recovered = Journal(id="recovered", sequence=1, cluster_ids=["old", "new"])

    def winner():
        copies = {"a:/j": recovered.to_bytes(), "b:/j": former, "c:/j": former}
        return choose(copies, {}, ["old", "new"])[0].id

    assert winner() == "former"
    recovered.lost = [LostHost(name="b"), LostHost(name="c")]
    assert winner() == "recovered"


def test_a_lost_host_gets_a_members_urls_only_on_evidence():
    entries = [ListedMember(n, f"m{n}", (f"http://10.0.0.{n}:2380",)) for n in (1, 2, 3)]
    hosts = [HostFacts("a", member_id=1), HostFacts("b", ["10.0.0.2"]), HostFacts("c")]
    found = [(host.name, host.member_id) for host in lost_hosts(hosts, entries)]
    assert found == [("b", 2), ("c", 0), ("m3", 3)]


@pytest.mark.parametrize(
    ("offered", "ready", "unreached", "added"),
    [
        (0, "", "bc", "bc"),
        (2, "b", "c", ""),
        (1, "b", "c", "b"),
        (0, "bc", "de", "bc"),
        (0, "bcde", "", "bcde"),
        (2, "bc", "de", "bc"),
        (3, "", "bcde", "b"),
    ],
)
def test_hosts_that_can_be_reached_rejoin_first(offered, ready, unreached, added):
    assert "".join(to_rejoin(offered, list(ready), list(unreached))) == added


FILE = """name: prod  # ours
etcd:
  hosts:
  - a  # the first
  - name: b
    peer_url: http://own:2380
  - c
masters: {hosts: [a, b, c]}
applications:
- name: db
  profile: patroni
  hosts:
  - c
  - d  # stays
"""


@pytest.mark.parametrize("saved", [FILE, "\ufeff" + FILE.replace("\n", "\r\n"), FILE.rstrip()])
def test_the_cluster_file_keeps_its_comments_and_its_own_settings(saved):
    rejoin = {name: {"peer_url": f"http://{name}:2380"} for name in "bc"}
    text = recovered_text(saved, "f", ["b", "c"], rejoin, gone=["c"])
    document = read_yaml(text, "f")
    assert document["etcd"] == {
        "hosts": ["a"],
        "new_hosts": [
            {"name": "b", "peer_url": "http://own:2380"},
            {"name": "c", "peer_url": "http://c:2380"},
        ],
    }
    assert (document["masters"]["hosts"], document["applications"][0]["hosts"]) == (["a", "b"], ["d"])
    assert all(comment in text for comment in ("# ours", "# the first", "# stays"))
    assert text[0] == saved[0] and ("\r\n" in text) == ("\r\n" in saved)


@pytest.mark.parametrize("seed", range(20))
def test_the_member_list_is_the_snapshots_with_the_logs_changes(seed):
    random = Random(seed)
    expected = {random.getrandbits(64): f'm"{number}' for number in range(random.randint(0, 3))}
    nodes = [
        {"Path": f"/0/members/{member:x}/attributes", "Value": json.dumps({"name": name})}
        for member, name in expected.items()
    ]
    nodes += [{"Path": "/1"}, {"Path": "/1/0/members/1/attributes", "Value": '{"name": "a key"}'}]
    snapshot = json.dumps(nodes, separators=(",", ":")).encode()
    entries = []
    for number in range(random.randint(0, 6)):
        if expected and random.random() < 0.4:
            change = records.Entry(term=1, index=random.choice(list(expected)))
            del expected[change.index]
        else:
            change = records.Entry(index=random.getrandbits(64), data=b'{"name": "n%d"}' % number)
            expected[change.index] = f"n{number}"
        entries.append(records.Entry(type=1, data=change.SerializeToString()))
    pieces = [snapshot[at : at + 7] for at in range(0, len(snapshot), 7)]
    assert {member.id: member.name for member in members_in(pieces, entries)} == expected


@pytest.mark.parametrize(("state", "is_refused"), [("started", True), ("undone", True), ("done", False)])
def test_a_lost_host_may_be_listed_once_it_has_joined_again(state, is_refused):
    joining = RunRecord(flow="scale-up", changes=[JournalEntry(kind="join-member", host="b", state=state)])
    journal = Journal(members=["a"], lost=[LostHost(name="b")], runs=[joining])
    cluster = SimpleNamespace(journal=journal, members=[SimpleNamespace(name=name) for name in "ab"])
    with pytest.raises(Refused, match="recovered without b") if is_refused else nullcontext():
        require_none_listed(cluster)
