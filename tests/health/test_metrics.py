"""Prometheus metrics: their names and the example alerts first, then read from real etcd."""

import re
import socket
import time
from pathlib import Path

import httpx
import pytest
from cryptography import x509
from prometheus_client.parser import text_string_to_metric_families

from etcdlift.base import Refused
from etcdlift.cli.main import main
from etcdlift.cli.metrics_server import MetricsServer, parse_interval, parse_listen
from etcdlift.cli.parser import build_parser
from etcdlift.lab.host import wait_for
from etcdlift.operations.health.metrics import EXPIRY, GAUGES, SOURCES, Readings, publish
from etcdlift.spec.formats.yaml_text import read_yaml
from tests.harness.cluster_file import configure
from tests.harness.stores import V2

ROOT = Path(__file__).parents[2]
ALERTS = (ROOT / "deployments/prometheus/alerts.yaml").read_text()
RULES = [rule for group in read_yaml(ALERTS, "alerts.yaml")["groups"] for rule in group["rules"]]
LABELS = {gauge.name: {"cluster", *gauge.labels} for gauge in GAUGES}


def samples(text):
    """Returns the values by short name and labels, such as ("target_ready", "member", "etcd1")."""
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {
        (
            s.name.removeprefix("etcdlift_"),
            *(v for k, v in sorted(s.labels.items()) if k != "cluster"),
        ): s.value
        for s in found
    }


def unread(found):
    return {source for source in SOURCES if not found["reading_success", source]}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_names_only_metrics_labels_and_commands_that_exist(rule):
    labels = re.findall(r"(\w+)=\"|by \((\w+)\)|\$labels\.(\w+)", f"{rule['expr']} {rule['annotations']}")
    bare = re.sub(r"\{.*?\}|by \(.*?\)|\w+ ?\((?!\w+\) \()", " ", rule["expr"])
    names = set(re.findall(r"\b[a-z_:][\w:]*", bare, re.IGNORECASE)) - {"max"}
    assert names and names <= set(LABELS)
    assert all(set(map("".join, labels)) <= LABELS[name] for name in names)
    for command in re.findall(r"`etcdlift (.*?)`", rule["annotations"]["next"]):
        name, *flags = command.split()
        extra = {"restore": ["latest"], "serve": ["9479"]}.get(name, [])
        assert build_parser().parse_args([name, "prod.yaml", *flags, *extra]).command == name


def test_the_manual_lists_every_metric_and_no_other():
    assert set(re.findall(r"etcdlift_\w+", (ROOT / "docs/monitoring.md").read_text())) == set(LABELS)


def test_what_was_not_read_has_no_sample():
    outcome = publish(Readings("prod", failures=dict.fromkeys(SOURCES, "no route")), None)
    found = samples(outcome.stdout)
    assert {name for name, *_ in found} == {"reading_timestamp_seconds", "reading_success"}
    assert unread(found) == set(SOURCES) and not outcome.ok


def test_a_path_stays_one_label():
    readings = Readings("prod")
    readings.set(EXPIRY, 5, "a", '/x"} 1\ny\udcfc')
    found = samples(publish(readings, None).stdout)
    assert found["certificate_expiry_timestamp_seconds", "a", '/x"} 1\\ny\\udcfc'] == 5


def test_only_a_prom_file_is_written(tmp_path, capsys):
    (cluster := tmp_path / "prod.yaml").write_text("name: prod\n")
    assert main(["metrics", str(cluster), "-o", str(cluster)]) == 2
    assert "does not end in .prom" in capsys.readouterr().err and cluster.read_text() == "name: prod\n"
    with pytest.raises(Refused, match="could not write"):
        publish(Readings("prod"), tmp_path / "missing/a.prom")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("9479", ("127.0.0.1", 9479)),
        (":9479", ("127.0.0.1", 9479)),
        ("0.0.0.0:80", ("0.0.0.0", 80)),
        ("ops.example.com:9479", ("ops.example.com", 9479)),
        ("[::1]:9479", ("::1", 9479)),
    ],
)
def test_the_address_is_loopback_unless_one_is_given(typed, meant):
    assert parse_listen(typed) == meant


@pytest.mark.parametrize("typed", ["", "localhost", "65536", "-1", "::1:80", "[]:80", "http://a:80", "٩"])
def test_a_bad_address_is_refused(typed):
    with pytest.raises(Refused, match="give --metrics a port"):
        parse_listen(typed)


@pytest.mark.parametrize("typed", ["", "0", "-5m", "soon"])
def test_a_bad_interval_is_refused(typed):
    with pytest.raises(Refused, match="a second or more"):
        parse_interval(typed)


def test_a_port_that_is_taken_is_refused(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "prod.yaml", "--metrics", str(taken.getsockname()[1])]) == 2
    assert "metrics cannot listen" in capsys.readouterr().err


def scrape(server):
    return samples(httpx.get(server.url, trust_env=False).text)


def test_a_cluster_that_cannot_be_loaded_is_served_as_unread(tmp_path):
    with MetricsServer("0", "1m") as server:
        server.watch({str(tmp_path / "gone.yaml"): "prod"})
        assert unread(wait_for(lambda: scrape(server), "a reading")) == set(SOURCES)


@pytest.mark.live
def test_the_metrics_follow_a_cluster(make_lab, lift, tmp_path):
    from etcdlift.flows.metrics import metrics

    lab, file = (
        make_lab(members=1, keys=5, etcd_settings={"quota-backend-bytes": "50000000"}),
        tmp_path / "a.prom",
    )
    cluster, host = configure(lab), lab.hosts[0]
    before = samples(lift("metrics", cluster).out)
    assert before["healthy",] == before["target_ready", "member", "etcd1"] == 1
    assert before["last_backup_timestamp_seconds",] == 0 < before["drifted_files", "etcd1"]
    assert 0 < before["database_bytes", "etcd1"] < before["quota_bytes", "etcd1"] == 50_000_000
    assert ("v2_keys_written_since_cut_over",) not in before
    expiries = {key: at for key, at in before.items() if key[0] == "certificate_expiry_timestamp_seconds"}
    assert len(expiries) > 1
    for (_, _, path), at in expiries.items():
        assert x509.load_pem_x509_certificate(Path(path).read_bytes()).not_valid_after_utc.timestamp() == at

    began = time.time()
    lift("upgrade", cluster, "--yes")
    metrics(str(cluster), str(file))
    moved = samples(file.read_text())
    assert began < moved["last_backup_timestamp_seconds",] < moved["reading_timestamp_seconds",]
    assert moved["drifted_files", "etcd1"] == moved["v2_keys_written_since_cut_over",] == 0

    with MetricsServer("0", "1s") as server:
        server.watch({str(cluster): "lab"})
        wait_for(lambda: scrape(server), "the first reading")
        V2(lab).put("/lab/late", "x")
        wait_for(lambda: scrape(server)["healthy",] == 0, "a reading that shows the write")
        late = scrape(server)
    assert late["v2_keys_written_since_cut_over",] == 1 and late["v2_index",] > moved["v2_index",]
    assert {f"etcdlift_{name}" for name, *_ in late} == set(LABELS)

    host.stop()
    assert "v2" in lift("metrics", cluster, "-o", file, "--json", expect=3).json["unread"]
    down = samples(file.read_text())
    assert down["target_ready", "member", "etcd1"] == 0 and ("database_bytes", "etcd1") not in down
    assert unread(down) == {"v2"} and expiries.items() <= down.items()

    host.power_off()
    gone = samples(lift("metrics", cluster, expect=3).out)
    assert unread(gone) == {"certificates", "drift", "v2"} and ("drifted_files", "etcd1") not in gone
    assert gone["last_backup_timestamp_seconds",] == moved["last_backup_timestamp_seconds",]
