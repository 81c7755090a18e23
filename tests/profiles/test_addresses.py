"""The addresses that each profile reads, how answers are judged, and how a client's log is masked."""

import json
import time
from contextlib import suppress

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from etcdlift.base import BadFile
from etcdlift.cluster import Findings
from etcdlift.cluster.addresses import TlsPaths
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.endpoints import Verdict, judge, verdict_on
from etcdlift.cluster.profiles import load_profile
from etcdlift.hosts.web import Reply
from etcdlift.spec.formats.client_log import masked
from etcdlift.spec.hosts import Ready

STORAGE = 'storage "etcd" {}\n'
ENDPOINTS = [
    (
        "kubernetes",
        'A="--etcd-servers=http://a:4001,http://b --etcd_servers c:1"',
        "http://a:4001 http://b:2379 http://c:1",
    ),
    ("kubernetes", "# --etcd-servers=http://a:1\n--etcd-servers-overrides=/events#http://b:1", ""),
    ("kubernetes", "- --etcd-servers=[fd00::1]:2379\n- --etcd-cafile=/ca", "https://[fd00::1]:2379"),
    (
        "openshift",
        "etcdClientInfo: {urls: ['https://a:4001/', 'https://b:4001']}",
        "https://a:4001 https://b:4001",
    ),
    ("patroni", "etcd: {hosts: 'a:1, b', protocol: https, port: 9}", "https://a:1 https://b:9"),
    ("patroni", "etcd3: {hosts: [a, 'b:1']}", "http://a:2379 http://b:1"),
    ("patroni", "etcd: {url: 'https://me:secret@a:1', host: b}", "https://a:1"),
    ("patroni", "etcd: {srv: example.com}", ""),
    ("vault", '{"storage": {"etcd": {"address": "http://a:1,http://b:1"}}}', "http://a:1 http://b:1"),
]
PROBES = [
    ("kubernetes", "--v=2", "https://127.0.0.1:6443/healthz"),
    ("kubernetes", "--secure-port=8443 --bind-address=192.0.2.1", "https://192.0.2.1:8443/healthz"),
    ("kubernetes", "--secure-port=0", "http://127.0.0.1:8080/healthz"),
    ("kubernetes", 'A="--address=0.0.0.0"\nB="--port=81"', "http://127.0.0.1:81/healthz"),
    ("kubernetes", "--insecure-port=0 --bind-address=192.0.2.1", "https://192.0.2.1:6443/healthz"),
    ("kubernetes", "--insecure-port=0 --bind-address=:: --secure-port=443", "https://[::1]:443/healthz"),
    (
        "openshift",
        "servingInfo: {bindAddress: '0.0.0.0:443', certFile: a}",
        "https://127.0.0.1:443/healthz/ready",
    ),
    ("openshift", "kind: MasterConfig", None),
    ("patroni", "restapi: {listen: '*:8009'}", "http://127.0.0.1:8009/patroni"),
    ("patroni", "restapi: {listen: db1, certfile: a}", "https://db1:8008/patroni"),
    ("patroni", "scope: a", None),
    (
        "vault",
        STORAGE + 'listener "tcp" { telemetry { a = 1 } address = ":81" }',
        "https://127.0.0.1:81/v1/sys/health",
    ),
    ("vault", '{"listener": [{"tcp": {"tls_disable": true}}]}', "http://127.0.0.1:8200/v1/sys/health"),
    ("vault", STORAGE + '# listener "tcp" {}', None),
]


def read(profile, hook, text):
    return getattr(load_profile(profile), hook)(ConfigFile(text, "host:config"))


@pytest.mark.parametrize(("profile", "text", "urls"), ENDPOINTS)
def test_etcds_addresses_are_read_as_the_application_reads_them(profile, text, urls):
    assert [group.urls for group in read(profile, "endpoints", text)] == [tuple(urls.split())]


@pytest.mark.parametrize(
    ("profile", "text"),
    [
        ("kubernetes", "--etcd-cafile=a --etcd-certfile=b --etcd-keyfile=c"),
        ("openshift", "etcdClientInfo: {ca: a, certFile: b, keyFile: c}"),
        ("patroni", "etcd: {cacert: a, cert: b, key: c}"),
        ("vault", 'storage "etcd" { tls_ca_file = "a" tls_cert_file = "b" tls_key_file = "c" }'),
    ],
)
def test_so_are_its_certificates(profile, text):
    assert read(profile, "endpoints", text)[0].tls == TlsPaths("a", "b", "c")


@pytest.mark.parametrize(("profile", "text", "url"), PROBES)
def test_an_application_is_asked_where_its_config_says_that_it_listens(profile, text, url):
    assert next((probe.url for probe in read(profile, "probes", text)), None) == url


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.sampled_from(ENDPOINTS + PROBES), st.integers(0, 80), st.text("\"'{}[]#/@ \n=:,-$9é", max_size=4))
def test_a_damaged_config_is_refused_or_gives_addresses_that_can_be_dialled(case, at, noise):
    profile, text = case[0], case[1][:at] + noise + case[1][at:]
    urls = []
    with suppress(BadFile):
        urls += [url for group in read(profile, "endpoints", text) for url in group.urls]
    with suppress(BadFile):
        urls += [probe.url for probe in read(profile, "probes", text)]
    for url in (httpx.URL(url) for url in urls if url.startswith(("http://", "https://"))):
        assert url.host and not url.userinfo and 0 < (url.port or 80) < 65536


@pytest.mark.parametrize(
    ("profile", "status", "body", "objection"),
    [
        ("kubernetes", 200, {"kind": "Namespace"}, None),
        ("kubernetes", 200, [], "no API server"),
        ("kubernetes", 403, {}, "ready.cert"),
        ("kubernetes", 404, {"kind": "Status"}, "HTTP 404"),
        ("patroni", 200, {"state": "running", "dcs_last_seen": 5}, None),
        ("patroni", 200, {"state": "running", "dcs_last_seen": 0}, "has not reached etcd"),
        ("patroni", 503, {"state": "starting"}, "is starting"),
        ("vault", 429, {"initialized": True, "sealed": False}, None),
        ("vault", 503, {"initialized": True, "sealed": True}, "unseal it"),
        ("vault", 501, {"initialized": False, "sealed": True}, "do not initialize"),
        ("vault", 200, {}, "no Vault"),
    ],
)
def test_an_answer_means_ready_only_in_the_applications_own_words(profile, status, body, objection):
    text = next(text for name, text, _ in PROBES if name == profile)
    said = read(profile, "probes", text)[-1].objection(
        Reply(status, httpx.Headers(), json.dumps(body).encode())
    )
    assert objection in said if objection else said is None


@pytest.mark.parametrize(
    ("found", "v3_failure", "kind"),
    [
        ("a1", None, "proved"),
        ("b2", None, "wrong"),
        ("a1", "no", "wrong"),
        (None, "no", "silent"),
        (None, None, "untried"),
    ],
)
def test_an_address_is_proved_only_by_this_clusters_id_and_an_answer_on_v3(found, v3_failure, kind):
    assert verdict_on(found, v3_failure, "a1").kind == kind


@pytest.mark.parametrize(
    ("kinds", "levels"),
    [
        ("proved proved", ""),
        ("proved silent", "warning"),
        ("proved wrong", "error"),
        ("proved untried", "warning"),
        ("silent untried", "error error"),
        ("untried", "error"),
        ("", "error"),
    ],
)
def test_a_silent_or_untried_address_is_refused_unless_another_serves(kinds, levels):
    judge(
        "urls", {str(n): Verdict(kind) for n, kind in enumerate(kinds.split())}, "app", findings := Findings()
    )
    assert [finding.level for finding in findings.all] == levels.split()


@pytest.mark.parametrize(
    "line",
    [
        "dial https://root:hunter2@etcd1:2379",
        "flags: --etcd-password hunter2",
        "PGPASSWORD=hunter2 psql",
        "Root Token: hunter2",
        "Unseal Key 1: hunter2",
        "ALTER ROLE app PASSWORD 'hunter2'",
        "sent Bearer hunter2",
        '{"level":"info","client_token":"hunter2"}',
        'cannot decode {"data":{"word":"hunter2"}}',
        "cannot store &ConfigMap{Data:map[word:hunter2]}",
        "-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----",
        "read s.hunter2AbCdEfGhIjKlMnOpQr",
        "line 4 is wrong: from-config-hunter2",
    ],
)
def test_a_log_shows_no_secret_or_stored_value(line):
    shown = masked(f"before\n{line}\nafter", "authentication: {password: from-config-hunter2}")
    assert "hunter2" not in shown and shown.startswith("before\n") and shown.endswith("\nafter")


def test_a_log_keeps_the_cause_and_cannot_control_a_terminal():
    cause = "F0109 02:00:01.5 storage_decorator.go:57] dial tcp 192.0.2.1:2379: connection refused"
    assert masked(f"{cause}\n\x1b[2J") == f"{cause}\n\\x1b[2J"


@pytest.mark.parametrize("piece", ["token", "a", "://", "-----BEGIN", "password ", "secret='"])
def test_a_long_odd_log_is_masked_quickly(piece):
    began, text = time.process_time(), piece * (100_000 // len(piece))
    assert len(masked(text, text)) <= 400
    assert time.process_time() - began < 2


@pytest.mark.parametrize(
    "url", ["db1:8008", "http://me:secret@db1/", "http://db1:port/", "http://:80", "http://a b"]
)
def test_a_readiness_url_is_whole_and_holds_no_password(url):
    with pytest.raises(ValidationError):
        Ready(url=url)
