"""A real kube-apiserver loses a namespace, and serves while it comes back."""

import http.client
import json
import threading
from contextlib import closing

import pytest

from etcdlift.lab.binaries import conda_prefix
from etcdlift.lab.host import wait_for
from tests.harness.applications import add_client, free_port, request
from tests.profiles.test_kube_apiserver import MAPS, objects, serves, write_config

pytestmark = pytest.mark.slow

POD = {"containers": [{"name": "web", "image": "web:1"}]}
TEMPLATE = {"metadata": {"labels": {"app": "web"}}, "spec": POD}


def kinds_in(namespace):
    """By the path that lists them, a body for one such object."""
    core = f"/api/v1/namespaces/{namespace}"
    return {
        f"{core}/configmaps": {"data": {"greeting": "héllo"}},
        f"{core}/secrets": {"data": {"bytes": "AP8AgA=="}},
        f"{core}/pods": {"spec": POD},
        f"{core}/services": {"spec": {"ports": [{"port": 80}]}},
        f"{core}/events": {"involvedObject": {"kind": "Pod", "namespace": namespace}, "reason": "Started"},
        f"/apis/apps/v1/namespaces/{namespace}/deployments": {
            "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": TEMPLATE}
        },
    }


def create(port, path, name, body=None):
    status, answer = request(port, "POST", path, {"metadata": {"name": name}, **(body or {})})
    assert status == 201, answer


def delete_namespace(port, name):
    """Does what the namespace controller would."""
    own = f"/api/v1/namespaces/{name}"
    assert request(port, "DELETE", own)[0] == 200
    for path in kinds_in(name):
        for item in request(port, "GET", path)[1]["items"]:
            assert request(port, "DELETE", f"{path}/{item['metadata']['name']}")[0] == 200
    ending = request(port, "GET", own)[1]
    assert request(port, "PUT", f"{own}/finalize", ending | {"spec": {"finalizers": []}})[0] == 200
    request(port, "DELETE", own)
    assert request(port, "GET", own)[0] == 404


@pytest.mark.timeout(900)
def test_a_deleted_namespace_comes_back_while_the_server_serves(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", profile="kubernetes", keys=0, tls=False)
    port = free_port()
    config = write_config(lab, port, "--disable-admission-plugins=ServiceAccount")
    config.write_text(config.read_text().replace("=etcd2", "=etcd3"))
    program = conda_prefix("kubernetes-server==1.17.5") / "bin/kube-apiserver"
    add_client(lab, "kube-apiserver", f". {config}\nexec {program} $KUBE_API_ARGS", config)
    wait_for(lambda: serves(port) and request(port, "GET", "/api/v1/namespaces/default")[0] == 200, "it", 240)
    for namespace in ("shop", "shop-staging"):
        create(port, "/api/v1/namespaces", namespace)
        for path, body in kinds_in(namespace).items():
            for number in range(3):
                create(port, path, f"made-{number}", body)
    before = objects(port, kinds_in("shop"))
    assert len(before) == 18
    lift("backup", lab.cluster_file)
    delete_namespace(port, "shop")
    assert objects(port, kinds_in("shop")) == {}
    create(port, "/api/v1/namespaces/shop-staging/configmaps", "since-the-backup")
    others = objects(port, kinds_in("shop-staging"))
    pid = lab.hosts[0].pid("kube-apiserver")

    statuses = []
    done = threading.Event()

    def write():
        while not done.wait(0.3):
            statuses.append(request(port, "POST", MAPS, {"metadata": {"name": f"n-{len(statuses)}"}})[0])

    writer = threading.Thread(target=write)
    shop_maps = "/api/v1/namespaces/shop/configmaps"
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as watcher:
        watcher.request("GET", f"{shop_maps}?watch=true")
        watch = watcher.getresponse()
        writer.start()
        try:
            prefixes = ("--prefix", "/registry/*/shop", "--prefix", "/registry/services/*/shop")
            result = lift("restore", lab.cluster_file, "latest", *prefixes, "--yes", "--json").json
        finally:
            done.set()
            writer.join()
        assert json.loads(watch.readline())["type"] == "ADDED"

    assert result["by_prefix"]["put_back"] == len(before) + 1
    assert objects(port, kinds_in("shop")) == before
    assert request(port, "GET", "/api/v1/namespaces/shop")[1]["status"]["phase"] == "Active"
    assert objects(port, kinds_in("shop-staging")) == others
    assert set(statuses) == {201}
    assert len(objects(port, [MAPS])) == len(statuses)
    assert lab.hosts[0].pid("kube-apiserver") == pid
    restored = request(port, "GET", f"{shop_maps}/made-0")[1]
    assert request(port, "PUT", f"{shop_maps}/made-0", restored | {"data": {"greeting": "again"}})[0] == 200
