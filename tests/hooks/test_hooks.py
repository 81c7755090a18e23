"""Hooks on a lab: their order, and what a failure, a cancel or a kill does to it."""

import os
import signal

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import configure, set_in_cluster_file
from tests.harness.hooks import RecordedHooks
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import member_ids, pids

pytestmark = pytest.mark.slow

SECRET = "s3cret-of-a-hook"
OUTAGE = ["before_outage", "after_outage ok"]


def restarts(*names, outcome="ok"):
    return [call for name in names for call in (f"before_restart {name}", f"after_restart {name} {outcome}")]


def outages(calls):
    return [call for call in calls if "outage" in call]


def with_hooks(make_lab, **options):
    lab = make_lab(**{"members": 1, "keys": 5, "tls": False} | options)
    configure(lab)
    return lab, RecordedHooks(lab, SECRET)


def test_an_upgrade_and_its_way_back(make_lab, lift):
    lab, hooks = with_hooks(make_lab, profile="openshift")
    file, host = lab.cluster_file, lab.hosts[0]
    plan = lift("plan", file, "--json")
    assert len(plan.json["hooks"]) == 4
    assert lift("plan", file).out.count("Before an outage of the clients: hooks/note") == 1
    lift("upgrade", file, expect=2)  # it is not approved
    assert hooks.take() == []

    master = host.pid(host.master_services[0])
    with hooks.failing("before_outage"):
        refused = lift("upgrade", file, "--yes", expect=1)
    assert "exit status 7, so no client was stopped" in refused.err
    assert refused.err.count("Before an outage of the clients") == 1
    assert outages(hooks.take()) == ["before_outage", "after_outage failed"]
    assert host.pid(host.master_services[0]) == master

    with hooks.failing("after_outage"):
        failed = lift("upgrade", file, "--yes", expect=1)
    assert "the hook after_outage is due" in failed.err
    await_writes(lab, 3)
    assert hooks.take() == OUTAGE
    assert lift("status", file, "--json").json["hooks_due"] == ["the hook after_outage is due"]
    lift("backup", file)
    assert hooks.take() == []
    resumed = lift("upgrade", file, "--yes")
    assert hooks.take() == ["after_outage ok", *restarts(host.name)]  # the config was still to be converged
    assert_writes_kept(lab)
    lift("upgrade", file, "--yes")
    assert hooks.take() == []

    lift("rollback", file, "--keep-writes", "--yes")
    assert sorted(hooks.take()) == sorted(OUTAGE + restarts(host.name))
    await_writes(lab, 2)
    kept = [*lab.folder.glob("state/reports/*"), *lab.folder.glob("state/journal*")]
    texts = [plan.out, refused.err, failed.err, resumed.out, resumed.err, *(f.read_text() for f in kept)]
    assert not any(SECRET in text for text in texts)


def test_after_a_kill_each_after_waits_until_the_clients_run(make_lab, lift, killer):
    lab, hooks = with_hooks(make_lab, profile="openshift")
    file = lab.cluster_file
    killer.start("upgrade", file, "--yes", at=["outage downtime", 1, "stopped"], alone=True).wait().rescued()
    assert outages(hooks.take()) == ["before_outage", "after_outage interrupted"]

    killer.kill("upgrade", file, "--yes", at=["outage downtime", 1, "saved"])
    lift("rollback", file, "--discard-writes", "--yes")
    calls = outages(hooks.take())
    assert calls
    assert [call.split()[0] for call in calls] == ["before_outage", "after_outage"] * (len(calls) // 2)
    await_writes(lab, 2)

    lift("backup", file)
    killer.kill("restore", file, "latest", "--yes", at=["swap-data", 1, "after"])
    assert hooks.take() == ["before_outage"]
    with hooks.failing("before_outage"):
        lift("restore", file, "latest", "--yes")
    assert hooks.take() == ["after_outage ok"]

    with hooks.failing("before_outage"):
        lift("rollback", file, "--discard-writes", "--yes", expect=2)
    assert hooks.take() == ["before_outage", "after_outage failed"]
    assert {run["state"] for run in lift("status", file, "--json").json["runs"]} <= {"done", "rolled-back"}
    back = ("rollback", file, "--discard-writes", "--yes")
    killer.start(*back, at=["stop-etcd", 1, "after"], alone=True).wait().rescued()
    assert hooks.take() == OUTAGE

    lab.hosts[0].stop()
    with hooks.failing("before_outage"):
        assert "This recovery goes on" in lift("restore", file, "latest", "--yes").err
    assert [(str(call), bool(call.down)) for call in hooks.new_calls()] == [
        (OUTAGE[0], True),
        (OUTAGE[1], False),
    ]


def test_members_one_at_a_time(make_lab, lift, killer):
    lab, hooks = with_hooks(make_lab, members=3)
    file, before = lab.cluster_file, pids(lab)
    with hooks.failing("before_restart"):
        assert "this member was not stopped" in lift("restart", file, "--yes", expect=2).err
    first = hooks.calls[0].member
    assert hooks.take() == restarts(first, outcome="failed")

    for number in (signal.SIGTERM, signal.SIGKILL):
        with hooks.holding("before_restart"):
            child = killer.start("restart", file, "--yes")
            wait_for(lambda: hooks.calls[-1].hook == "before_restart", "the hook")
            os.kill(child.pid, number)
            child.wait(2 if number == signal.SIGTERM else -number)
        wait_for(lambda: hooks.calls[-1].hook == "after_restart", "the watchdog")
        assert hooks.take() == restarts(first, outcome="interrupted")
    assert pids(lab) == before

    with hooks.failing("after_restart"):
        assert "nothing more was stopped" in lift("restart", file, "--yes", expect=1).err
    assert hooks.take() == restarts(first)
    killer.kill("restart", file, "--yes", at=["restart-etcd", 1, "during"])
    lift("restart", file, "--yes")
    again, before_kill, after_kill, *rest = hooks.take()
    assert [again, after_kill] == [
        restarts(first)[1],
        before_kill.replace("before", "after") + " interrupted",
    ]
    assert sorted(rest) == sorted(restarts(*(host.name for host in lab.hosts if host.name != first)))

    last = lab.hosts[2]
    lift("replace-member", file, last.name, "--yes")
    assert hooks.take() == restarts(last.name)

    last.stop()
    configure(lab, health={"unhealthyConditions": [{"status": "False", "timeout": "0s"}]})
    with hooks.failing("before_restart"):
        lift("health", file, "--remediate", "--yes")
    assert list(map(str, hooks.new_calls())) == restarts(last.name)

    set_in_cluster_file(lab, {("hooks", "after_outage"): {"command": "true", "host": last.name}})
    assert "give that hook another" in lift("remove-member", file, last.name, "--yes", expect=2).err
    set_in_cluster_file(lab, {("hooks", "after_outage"): None})
    lift("remove-member", file, last.name, "--yes")
    assert list(map(str, hooks.new_calls())) == restarts(last.name, outcome="removed")


def test_a_replacement_that_lacks_only_its_hook_does_not_keep_out_another(make_lab, lift):
    lab, hooks = with_hooks(make_lab, members=3)
    file, ids = lab.cluster_file, member_ids(lab)
    with hooks.failing("after_restart"):
        lift("replace-member", file, "etcd1", "--yes", expect=1)
    hooks.take()
    lift("replace-member", file, "etcd2", "--yes")
    assert hooks.take() == ["after_restart etcd1 ok", *restarts("etcd2")]
    assert [name for name, own in member_ids(lab).items() if own == ids[name]] == ["etcd3"]
    assert [run["state"] for run in lift("status", file, "--json").json["runs"]] == ["done", "done"]


def test_the_members_are_looked_at_again_after_a_hook_on_a_host(make_lab, lift):
    lab, hooks = with_hooks(make_lab, members=3)
    stop_others = "; ".join(
        f'test "$ETCDLIFT_MEMBER" != {host.name} || {other.supervisorctl} stop etcd'
        for host, other in zip(lab.hosts, [*lab.hosts[1:], lab.hosts[0]], strict=True)
    )
    hook = {
        "command": f'test -n "$SSH_CONNECTION$SUDO_USER" || exit; {stop_others}',
        "host": lab.hosts[0].name,
    }
    set_in_cluster_file(lab, {("hooks", "before_restart"): hook})
    before = pids(lab)
    assert "another member is unhealthy" in lift("restart", lab.cluster_file, "--yes", expect=2).err
    assert len(set(pids(lab)) & set(before)) == 2
    assert [call.outcome for call in hooks.calls] == ["failed"]


def test_a_revision_jump_that_has_begun_is_finished(make_lab, lift):
    lab, hooks = with_hooks(make_lab, members=3, profile="openshift")
    configure(lab, migration={"raise_revision": "jump"})
    with hooks.failing("before_restart"):
        assert "no member has made" in lift("upgrade", lab.cluster_file, "--yes", expect=1).err
    assert not lab.etcdctl("alarm", "list")
    first = hooks.new_calls()[0].member
    with hooks.failing(f"before_restart-{next(h.name for h in lab.hosts if h.name != first)}"):
        assert "so it was finished" in lift("upgrade", lab.cluster_file, "--yes", expect=1).err
    assert sorted(hooks.take()) == sorted(restarts(*(host.name for host in lab.hosts)))
    assert not lab.etcdctl("alarm", "list")


def test_a_rehearsal_runs_none_and_both_ways_past_a_hop_run_them(make_lab, lift):
    lab, hooks = with_hooks(make_lab, etcd="3.3", keys=0)
    lab.offer("3.4")
    file, name = lab.cluster_file, lab.hosts[0].name
    lift("rehearse", file, "--to", "3.4")
    assert hooks.take() == []
    for way_back in ("--keep-writes", "--discard-writes"):
        lift("upgrade", file, "--to", "3.4", "--yes")
        assert hooks.take()[-2:] == restarts(name)
        lift("rollback", file, way_back, "--yes")
        assert hooks.take()[:2] == OUTAGE


def test_an_embedded_etcd_moves_out_and_back(make_lab, lift):
    lab, hooks = with_hooks(make_lab, embedded=True, profile="openshift", tls=True)
    with hooks.failing("before_outage"):
        lift("externalize", lab.cluster_file, "--yes", expect=1)
    assert hooks.take() == ["before_outage", "after_outage failed"]
    for command in ("externalize", "rollback"):
        lift(command, lab.cluster_file, "--yes")
        assert hooks.take() == OUTAGE
