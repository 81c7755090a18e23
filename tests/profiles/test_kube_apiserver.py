"""A real kube-apiserver on objects that were stored as v2 JSON."""

import http.client
import itertools
import json
import re
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest

from etcdlift.lab.binaries import conda_prefix
from etcdlift.lab.host import wait_for
from tests.harness.applications import add_client, free_port, request
from tests.harness.cluster_file import configure
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow

MAPS = "/api/v1/namespaces/default/configmaps"


def serves(port):
    with suppress(OSError, http.client.HTTPException):
        return request(port, "GET", MAPS)[0] == 200


def write_config(lab, port, more):
    config, servers = lab.folder / "apiserver", ",".join(host.client_url for host in lab.hosts)
    config.write_text(
        f'KUBE_API_ARGS="--etcd-servers={servers} --storage-backend=etcd2 {more}'
        f" --insecure-bind-address=127.0.0.1 --insecure-port={port} --bind-address=127.0.0.1"
        f" --secure-port={free_port()} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none"
        f' --cert-dir={lab.folder}/certs --service-cluster-ip-range=192.0.2.0/24"\n'
    )
    return config


def test_kube_apiserver_lists_updates_and_watches_after_a_rebuild(make_lab, lift):
    lab, port = make_lab(members=1, etcd="3.3", profile="kubernetes", keys=60, tls=False), free_port()
    metadata = {"name": "settings", "namespace": "default", "uid": "1c5d0f7e-0000-4000-8000-000000000001"}
    stored = {"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata, "data": {"greeting": "héllo"}}
    lab.etcdctl("set", "/registry/configmaps/default/settings", json.dumps(stored), api=2)
    for _ in range(5):  # the stock tool ends below the v2 index when the last writes were deletes
        lab.etcdctl("set", "/registry/gone", "x", api=2)
        lab.etcdctl("rm", "/registry/gone", api=2)
    v2_index = lab.get_json("/v2/keys/absent")["index"]
    old_version = lab.get_json("/v2/keys/registry/configmaps/default/settings")["node"]["modifiedIndex"]

    config = write_config(lab, port, "--watch-cache=false")
    # This release has no etcd2 backend, so until the cut-over an idle process holds its place.
    program = conda_prefix("kubernetes-server==1.17.5") / "bin/kube-apiserver"
    script = (
        f". {config}\ncase $KUBE_API_ARGS in *=etcd2*) exec sleep 9999;; esac\nexec {program} $KUBE_API_ARGS"
    )
    add_client(lab, "kube-apiserver", script, config)

    result = lift("upgrade", lab.cluster_file, "--yes", "--json", "--strategy", "rebuild").json
    assert result["downtime"]["without_readiness"] == ["kube-apiserver"]  # nothing answered before
    wait_for(lambda: serves(port), "kube-apiserver", 180)

    for kind in ("configmaps", "events"):
        listed = {item["metadata"]["name"] for item in request(port, "GET", f"/api/v1/{kind}")[1]["items"]}
        seeded = {e.key.rpartition("/")[2] for e in lab.seeded() if e.key.startswith(f"/registry/{kind}/")}
        assert seeded and seeded <= listed
    found = request(port, "GET", f"{MAPS}/settings")[1]
    assert found["data"] == stored["data"]
    assert int(found["metadata"]["resourceVersion"]) >= old_version

    status, updated = request(port, "PUT", f"{MAPS}/settings", found | {"data": {"greeting": "again"}})
    assert status == 200
    assert int(updated["metadata"]["resourceVersion"]) > v2_index
    assert request(port, "PUT", f"{MAPS}/settings", found)[0] == 409

    # A client that last listed on v2 resumes its watch from the v2 index.
    event = request(port, "GET", f"{MAPS}?watch=true&resourceVersion={v2_index}")[1]
    assert (event["type"], event["object"]["data"]) == ("MODIFIED", {"greeting": "again"})


@contextmanager
def polling(works):
    """Yields a list that gets each time at which `works` returned true."""
    times, done = [], threading.Event()

    def poll():
        while not done.wait(0.1):
            if works():
                times.append(time.time())

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield times
    finally:
        done.set()
        thread.join()


def assert_sees_next_change_or_lists_again(port, version, name):
    """Resumes a watch from that resource version, as client-go does, and only then creates an object."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as watcher:
        watcher.request("GET", f"{MAPS}?watch=true&resourceVersion={version}")
        watch = watcher.getresponse()
        assert request(port, "POST", MAPS, {"metadata": {"name": name}})[0] == 201
        event = json.loads(watch.readline())
    told = event["object"].get("code") or event["object"]["metadata"]["name"]
    print(f"the watch got {event['type']} {told}")
    assert (event["type"], told) in (("ADDED", name), ("ERROR", 410))


def longest_gap(times):
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def create_objects(port):
    """Returns the paths that list them."""
    for own in ("/api/v1/namespaces/kube-system", "/api/v1/namespaces/kube-public"):
        wait_for(lambda own=own: request(port, "GET", own)[0] == 200, "the server's own namespaces")
    spaced = "/api/v1/namespaces/default"
    pod = {"containers": [{"name": "web", "image": "web:1"}]}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
    kinds = {
        "/api/v1/namespaces": {},
        MAPS: {"data": {"greeting": "héllo"}},
        f"{spaced}/secrets": {"data": {"bytes": "AP8AgA=="}},
        f"{spaced}/pods": {"spec": pod},
        f"{spaced}/services": {"spec": {"ports": [{"port": 80}]}},
        f"{spaced}/events": {"involvedObject": {"kind": "Pod", "namespace": "default"}, "reason": "Started"},
        "/apis/apps/v1/namespaces/default/deployments": {
            "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}
        },
    }
    for (path, body), number in itertools.product(kinds.items(), range(5)):
        status, answer = request(port, "POST", path, {"metadata": {"name": f"made-{number}"}, **body})
        assert status == 201, answer
    return list(kinds)


def objects(port, paths):
    """Returns every object, without its resource version."""
    items = [item for path in paths for item in request(port, "GET", path)[1]["items"]]
    return {
        item["metadata"]["uid"]: item | {"metadata": item["metadata"] | {"resourceVersion": ""}}
        for item in items
    }


@pytest.mark.timeout(900)
@pytest.mark.parametrize("strategy", ["rebuild", "online"])
def test_kube_apiserver_runs_on_v2_and_then_on_v3_and_its_downtime_is_as_reported(make_lab, lift, strategy):
    options = {"members": 3, "etcd_settings": {"snapshot-count": "100"}} if strategy == "online" else {}
    lab, port = make_lab(**{"members": 1, **options}, etcd="3.2", profile="kubernetes", keys=0), free_port()
    # The jump is asked for, since writes would close so small a gap sooner.
    configure(lab, migration={"raise_revision": "jump"} if strategy == "online" else {"strategy": strategy})
    tls = " ".join(f"--etcd-{use}file={path}" for use, path in lab.tls.items())
    config = write_config(lab, port, f"{tls} --storage-media-type=application/json")
    program = conda_prefix("kubernetes==1.9.8") / "bin/kube-apiserver"
    add_client(lab, "kube-apiserver", f". {config}\nexec {program} $KUBE_API_ARGS", config)
    for last in ("/api/v1/namespaces/kube-public", "/api/v1/namespaces/default/services/kubernetes"):
        wait_for(lambda path=last: serves(port) and request(port, "GET", path)[0] == 200, last, 180)
    paths = create_objects(port)
    before = objects(port, paths)
    assert len(before) > 35 and not v3_store(lab)

    with (
        closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as watcher,
        polling(lambda: serves(port)) as reads,
        polling(lambda: sum(map(lab.healthy, lab.hosts)) > 1) as majorities,
    ):
        listed = request(port, "GET", MAPS)[1]["metadata"]["resourceVersion"]
        watcher.request("GET", f"{MAPS}?watch=true&resourceVersion={listed}")
        watch = watcher.getresponse()
        assert watch.status == 200
        result = lift("upgrade", lab.cluster_file, "--yes", "--json").json
        with suppress(http.client.IncompleteRead, ConnectionError):
            assert not watch.read()  # it has ended, and does not hang

    assert [(a["check"], a["problem"]) for a in result["readiness"]] == [
        ("kube-apiserver /healthz", None),
        ("kube-apiserver /api/v1/namespaces/default", None),
    ]
    seen = longest_gap(reads)
    print(f"reported {result['downtime']['seconds']} s, and the client saw {seen:.2f} s")
    assert abs(result["downtime"]["seconds"] - seen) < 2
    assert objects(port, paths) == before
    assert result["migration"]["strategy"] == strategy

    # The watcher resumes where it was, as client-go does.
    assert request(port, "POST", MAPS, {"metadata": {"name": "later"}})[0] == 201
    assert "/registry/configmaps/default/later" in v3_store(lab)
    event = request(port, "GET", f"{MAPS}?watch=true&resourceVersion={listed}")[1]
    told = event["object"].get("code") or event["object"]["metadata"]["name"]
    print(f"the watch got {event['type']} {told}")
    assert (event["type"], told) in (("ADDED", "later"), ("ERROR", 410))
    if strategy == "online":
        assert told == 410
        assert min(
            int(item["metadata"]["resourceVersion"]) for item in request(port, "GET", MAPS)[1]["items"]
        ) > int(listed)
        print(f"no majority was seen for {longest_gap(majorities):.2f} s")
        assert longest_gap(majorities) < 4  # an election at most


@pytest.mark.timeout(900)
def test_an_api_server_with_an_old_config_fails_loudly_until_the_move_is_rolled_back(make_lab, lift):
    lab, port = make_lab(members=1, etcd="3.2", profile="kubernetes", keys=0, tls=False), free_port()
    config = write_config(lab, port, "--storage-media-type=application/json")
    program, on_v2 = conda_prefix("kubernetes==1.9.8") / "bin/kube-apiserver", config.read_text()
    add_client(lab, "kube-apiserver", f". {config}\nexec {program} $KUBE_API_ARGS", config)
    wait_for(lambda: serves(port), "kube-apiserver", 180)
    wait_for(lambda: request(port, "GET", "/api/v1/namespaces/default/services/kubernetes")[0] == 200, "it")
    paths = create_objects(port)
    before = objects(port, paths)
    lift("upgrade", configure(lab), "--yes")
    assert lift("verify", lab.cluster_file, "--json").json["ok"]

    forgotten = on_v2.replace(f"--insecure-port={port}", f"--insecure-port={free_port()}")
    flags = re.sub(r"--secure-port=\d+", f"--secure-port={free_port()}", forgotten).split('"')[1].split()
    with (lab.folder / "forgotten.log").open("w+") as log:
        with subprocess.Popen([program, *flags], stdout=log, stderr=log) as server:
            try:
                wait_for(lambda: server.poll() is not None, "its end", 120)
                assert server.poll()
            finally:
                server.kill()
        log.seek(0)
        assert "etcdlift: this data has moved to the v3 API" in log.read()

    lift("rollback", lab.cluster_file, "--yes", "--discard-writes")
    assert objects(port, paths) == before
    assert not [key for key in V2(lab).store() if "etcdlift" in key]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("keep_json", "raised_by"), [(True, "writes"), (False, "jump")])
def test_kube_apiserver_comes_back_to_v2_with_the_objects_made_on_v3(make_lab, lift, keep_json, raised_by):
    options = {"keys": 0, "tls": False, "etcd_settings": {"snapshot-count": "100"}}
    lab, port = make_lab(members=1, etcd="3.2", profile="kubernetes", **options), free_port()
    host, config = lab.hosts[0], write_config(lab, port, "")
    on_v2, program = config.read_text(), conda_prefix("kubernetes==1.9.8") / "bin/kube-apiserver"
    add_client(lab, "kube-apiserver", f". {config}\nexec {program} $KUBE_API_ARGS", config)
    for last in ("/api/v1/namespaces/kube-public", "/api/v1/namespaces/default/services/kubernetes"):
        wait_for(lambda path=last: serves(port) and request(port, "GET", path)[0] == 200, last, 180)
    for name in ("changed", "deleted"):
        assert request(port, "POST", MAPS, {"metadata": {"name": name}})[0] == 201
    # By default a purge switches to protobuf, which ends the way back.
    assert lift("plan", configure(lab), "--purge-v2", "--json").json["can_keep_writes"] is False
    file = configure(lab, migration={"keep_json": keep_json, "raise_revision": raised_by})
    assert lift("plan", file, "--json").json["can_keep_writes"] == keep_json
    said = "while the API servers store JSON" if keep_json else "set `migration.keep_json: true`"
    assert said in " ".join(lift("plan", file).out.split())
    lift("upgrade", file, "--yes")

    paths = create_objects(port)
    changed = request(port, "GET", f"{MAPS}/changed")[1] | {"data": {"on": "v3"}}
    assert request(port, "PUT", f"{MAPS}/changed", changed)[0] == 200
    assert request(port, "DELETE", f"{MAPS}/deleted")[0] == 200
    before, listed = objects(port, paths), request(port, "GET", MAPS)[1]["metadata"]["resourceVersion"]
    if not keep_json:
        pid = host.pid("kube-apiserver")
        refused = lift("rollback", file, "--keep-writes", "--yes", "--json", expect=2).json
        assert "/registry/pods/default/made-0" in refused["keys"] and "protobuf" in refused["error"]
        assert host.pid("kube-apiserver") == pid

        # The remedy that the refusal gives.
        host.stop("kube-apiserver")
        on_v3 = config.read_text()
        config.write_text(on_v3.replace("--cert-dir", "--storage-media-type=application/json --cert-dir"))
        host.start("kube-apiserver")
        wait_for(lambda: serves(port), "kube-apiserver", 180)
        for item in (item for path in paths for item in request(port, "GET", path)[1]["items"]):
            assert request(port, "PUT", item["metadata"]["selfLink"], item)[0] == 200
        config.write_text(on_v3)
        before = objects(port, paths)

    result = lift("rollback", file, "--keep-writes", "--yes", "--json").json
    assert config.read_text() == on_v2 and not any(key.startswith("/") for key in v3_store(lab))
    assert objects(port, paths) == before and len(before) > 35
    assert lab.get_json("/v2/keys/registry/events/default/made-0")["node"]["ttl"] > 3000
    assert not [key for key in V2(lab).store() if "etcdlift" in key]

    assert "watchers" in result["checks"]
    assert_sees_next_change_or_lists_again(port, listed, "later")

    before = objects(port, paths)
    lift("upgrade", file, "--yes")
    assert objects(port, paths) == before and "/registry/configmaps/default/later" in v3_store(lab)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("watch_cache", ["true", "false"])
def test_a_watch_from_before_a_rollback_or_a_restore_misses_no_change(make_lab, lift, watch_cache):
    options = {"keys": 0, "tls": False, "etcd_settings": {"snapshot-count": "100"}}
    lab, port = make_lab(members=1, etcd="3.2", profile="kubernetes", **options), free_port()
    config = write_config(lab, port, f"--watch-cache={watch_cache}")
    program = conda_prefix("kubernetes==1.9.8") / "bin/kube-apiserver"
    add_client(lab, "kube-apiserver", f". {config}\nexec {program} $KUBE_API_ARGS", config)
    for last in ("/api/v1/namespaces/kube-public", "/api/v1/namespaces/default/services/kubernetes"):
        wait_for(lambda path=last: serves(port) and request(port, "GET", path)[0] == 200, last, 180)
    file, names = configure(lab, migration={"raise_revision": "jump"}), itertools.count()

    def watched_through(command, *words):
        for _ in range(20):
            status, made = request(port, "POST", MAPS, {"metadata": {"name": f"made-{next(names)}"}})
            assert status == 201
        version = made["metadata"]["resourceVersion"]
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as watcher:
            watcher.request("GET", f"{MAPS}?watch=true&resourceVersion={version}")
            watch = watcher.getresponse()
            assert watch.status == 200
            lift(command, file, *words, "--yes")
            with suppress(http.client.IncompleteRead, ConnectionError):
                assert not watch.read()  # it has ended, so its client resumes it
        assert_sees_next_change_or_lists_again(port, version, f"made-{next(names)}")

    on_v2 = lift("upgrade", file, "--yes", "--json").json["backup"]["id"]
    watched_through("rollback", "--discard-writes")
    # v2 had no such directory, so the rollback could not prove that these keys were the API server's.
    assert "[kept-in-v3]" in lift("upgrade", file, "--yes", expect=2).err
    lab.etcdctl("del", "--prefix", "/registry/configmaps/")
    lift("upgrade", file, "--yes")
    lift("backup", file)
    watched_through("restore", "latest")
    watched_through("restore", on_v2)
