"""Which certificates each release, built with each Go, takes from its peers and clients."""

import ipaddress
import random
from dataclasses import replace

import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID

from etcdlift.base import Refused, Release
from etcdlift.cluster import Findings
from etcdlift.etcd.build import Build
from etcdlift.hosts.network import Connection, parse_connections, parse_lookups
from etcdlift.operations.certificates import tls_rules
from etcdlift.operations.certificates.go_x509 import chain_faults, read_certificates
from etcdlift.operations.certificates.tls_facts import certificate_file, seen_sources
from etcdlift.operations.certificates.tls_rules import Source, report_peer_problems
from etcdlift.operations.versions.sources import build_of
from etcdlift.spec.formats.certificates import KeyPair
from tests.harness.certificates import (
    CLIENT,
    SERVER,
    issue,
    make_ca,
    member_tls,
    with_negative_serial,
    with_sha1,
)

HOST, ADDRESS = "a.etcd.test", "192.0.2.1"
CA = make_ca()
MIDDLE = make_ca("middle", CA)
GOOD = issue(CA, "peer", [HOST, ADDRESS])
CN_ONLY = issue(CA, HOST)
NAME_ONLY = issue(CA, "peer", [HOST])
OTHER_ADDRESS = issue(CA, "peer", [HOST, "192.0.2.9"])
SERVER_ONLY = issue(CA, "peer", [HOST, ADDRESS], [SERVER])
SHA1 = with_sha1(GOOD, CA)
MUTUAL = {"peer-client-cert-auth": "true"}
SKIP = "experimental-peer-skip-client-san-verification"


def build(text):
    """Returns upstream's build for "3.4.16", and one with Go 1.19 for "3.4.16/19"."""
    release, _, go = text.partition("/")
    return Build(Release.parse(release), int(go)) if go else Build.upstream(Release.parse(release))


def pair_of(cert, settings=MUTUAL, ca=CA, files=None, source=None, url_host=HOST, **more):
    pems = {"peer-cert-file": cert, "peer-trusted-ca-file": ca} | (files or {})
    pems = {flag: pem for flag, pem in pems.items() if pem}
    sources = dict.fromkeys("ab", (source or Source(ADDRESS),))
    return [member_tls(name, settings, pems, url_host, sources=sources, **more) for name in "ab"]


def faults(members, release):
    problems = tls_rules.peer_problems(members, {member.host: build(release) for member in members})
    return "; ".join(str(problem.fault) for problem in problems if problem.host == "a")


def chained(leaf, *rest):
    return KeyPair(b"".join(pair.cert for pair in (leaf, *rest)), leaf.key)


@pytest.mark.parametrize(
    ("cert", "options", "last_good", "first_bad", "fault"),
    [
        (CN_ONLY, {}, "3.4.18", "3.4.19", "only as its CN"),
        (CN_ONLY, {}, "3.4.16", "3.5.0", "only as its CN"),
        (CN_ONLY, {"settings": {}}, "3.3.25/14", "3.3.25/15", "only as its CN"),
        (CN_ONLY, {"godebug": "a=1,x509ignoreCN=0"}, "3.4.22", "3.4.23", "only as its CN"),
        (CN_ONLY, {"godebug": "x509ignoreCN=1"}, "3.3.13", "3.3.14", "only as its CN"),
        (issue(CA, "*.etcd.test"), {}, "3.4.16", "3.5.16", "only as its CN"),
        (issue(CA, HOST, [ADDRESS]), {}, "3.2.21", "3.3.0", "only as its CN"),
        (OTHER_ADDRESS, {}, "3.1.12", "3.2.21", f"but not {ADDRESS}"),
        (NAME_ONLY, {}, "3.1.12", "3.2.21", f"but not {ADDRESS}"),
        (NAME_ONLY, {"settings": {}}, "3.3.15", "3.4.16", f"but not {ADDRESS}"),
        (NAME_ONLY, {"settings": {"peer-ca-file": "set"}}, "3.1.12", "3.2.21", f"but not {ADDRESS}"),
        (GOOD, {}, "3.2.2", "3.2.1", f"but not {ADDRESS}"),
        (NAME_ONLY, {"source": Source(ADDRESS, frozenset([HOST]))}, "3.2.5", "3.2.4", "but not"),
        (NAME_ONLY, {"settings": MUTUAL | {SKIP: "true"}}, "3.2.28", "3.2.27", "but not"),
        (NAME_ONLY, {"settings": MUTUAL | {SKIP: "true"}}, "3.3.16", "3.3.15", "but not"),
        (NAME_ONLY, {"settings": MUTUAL | {SKIP: "true"}, "from_yaml": True}, "3.6.5", "3.5.16", "but not"),
        (NAME_ONLY, {"settings": {"peer-skip-client-san-verification": "1"}}, "3.7.0", "3.5.16", "but not"),
        (SERVER_ONLY, {"settings": {}}, "3.3.15", "3.4.16", "usage clientAuth"),
        (SERVER_ONLY, {"files": {"peer-client-cert-file": GOOD}}, "3.5.16", "3.4.16", "usage clientAuth"),
        (GOOD, {"files": {"peer-client-cert-file": OTHER_ADDRESS}}, "3.4.16", "3.5.16", "but not"),
        (SHA1, {}, "3.4.24", "3.4.25", "is signed with SHA-1"),
        (SHA1, {}, "3.5.7", "3.5.8", "is signed with SHA-1"),
        (SHA1, {"godebug": "x509sha1=1"}, "3.5.22", "3.5.23", "is signed with SHA-1"),
        (
            chained(issue(MIDDLE, "peer", [HOST, ADDRESS]), with_sha1(MIDDLE, CA)),
            {},
            "3.4.16",
            "3.5.16",
            "the CA 'middle', which is signed with SHA-1",
        ),
        (with_negative_serial(GOOD, CA), {}, "3.5.18", "3.5.19", "negative serial"),
        (
            GOOD,
            {"ca": chained(CA, with_negative_serial(MIDDLE, CA))},
            "3.5.18",
            "3.6.5",
            "'middle', which has a neg",
        ),
        (issue(CA, "p", [HOST, ADDRESS], critical_key_id=True), {}, "3.5.18", "3.5.19", "as critical"),
        (GOOD, {"settings": MUTUAL | {"peer-cert-allowed-cn": "x"}}, "3.2.21", "3.3.15", "allowed-cn"),
        (
            GOOD,
            {"settings": MUTUAL | {"peer-cert-allowed-hostname": "x"}},
            "3.3.15",
            "3.4.16",
            "allowed-hostname",
        ),
    ],
)
def test_a_peer_certificate_is_taken_up_to_the_release_that_rejects_it(
    cert, options, last_good, first_bad, fault
):
    members = pair_of(cert, **options)
    assert faults(members, last_good) == ""
    assert fault in faults(members, first_bad)


@pytest.mark.parametrize("release", ["3.1.12", "3.2.21", "3.3.15", "3.4.16", "3.5.16", "3.7.1"])
@pytest.mark.parametrize(
    ("cert", "options"),
    [
        (GOOD, {}),
        (GOOD, {"url_host": HOST.upper() + "."}),
        (GOOD, {"url_host": ADDRESS}),
        (GOOD, {"ca": with_sha1(CA, CA)}),
        (GOOD, {"ca": chained(make_ca(), CA)}),
        (GOOD, {"settings": MUTUAL | {"peer-cert-allowed-cn": "x,peer", "peer-cert-allowed-hostname": HOST}}),
        (issue(CA, "peer", [HOST, ADDRESS], usages=()), {}),
        (issue(CA, "peer", [HOST, ADDRESS], [ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE]), {}),
        (
            issue(CA, "peer", ["2001:db8::1"]),
            {"url_host": "[2001:DB8:0::1]", "source": Source("2001:db8::1")},
        ),
        (NAME_ONLY, {"source": Source(ADDRESS, forward_names=frozenset([HOST]))}),
        (issue(CA, "peer", ["*.etcd.test"]), {"source": Source(ADDRESS, frozenset(["b.c.etcd.test"]))}),
        (chained(issue(MIDDLE, "peer", [HOST, ADDRESS]), MIDDLE), {}),
        (with_negative_serial(GOOD, CA), {"godebug": "x509negativeserial=1"}),
        (NAME_ONLY, {"ca": None, "settings": {}}),
        (None, {"settings": MUTUAL | {"peer-auto-tls": "true"}}),
    ],
)
def test_a_sound_site_is_refused_by_no_release(cert, options, release):
    assert faults(pair_of(cert, **options), release) == ""


@pytest.mark.parametrize(
    ("cert", "options", "fault"),
    [
        (issue(make_ca(), "peer", [HOST, ADDRESS]), {}, "is not signed by a CA"),
        (issue(MIDDLE, "peer", [HOST, ADDRESS]), {}, "is not signed by a CA"),
        (issue(CA, "peer", [HOST, ADDRESS], [CLIENT]), {}, "lacks the extended key usage serverAuth"),
        (issue(CA, "peer", ["*.test", ADDRESS]), {}, f"lacks the SAN DNS:{HOST}"),
        (issue(CA, ADDRESS), {"url_host": ADDRESS}, f"lacks the SAN IP:{ADDRESS}"),
    ],
)
def test_a_file_that_was_replaced_by_a_wrong_one_is_found_before_a_restart_reads_it(cert, options, fault):
    assert fault in faults(pair_of(cert, **options), "3.3.15")


def test_a_member_with_no_peers_or_with_plain_ones_needs_no_sans():
    assert faults(pair_of(CN_ONLY)[:1], "3.5.16") == ""
    plain = [replace(member, peer_urls=(f"http://{HOST}:2380",)) for member in pair_of(CN_ONLY)]
    assert faults(plain, "3.5.16") == ""


def test_every_peer_url_counts_and_a_peer_without_a_certificate_is_named():
    a, b = pair_of(GOOD)
    assert "DNS:second" in faults([replace(a, peer_urls=(*a.peer_urls, "https://second:1")), b], "3.3.15")
    assert "is not set" in faults([pair_of(None)[0], b], "3.4.16")


def test_a_short_rsa_key_is_rejected_from_go_1_24():
    (cert,), trusted = read_certificates(GOOD.cert), read_certificates(CA.cert)
    builds = (build("3.5.22"), build("3.5.23").under("rsa1024min=0"), build("3.5.23"))
    found = [len(chain_faults([replace(cert, rsa_bits=768)], trusted, "serverAuth", each)) for each in builds]
    assert found == [0, 0, 1]


def test_the_client_port_is_judged_for_us_for_the_gateway_and_for_etcdctl():
    def judged(cert, release, ours=GOOD):
        urls = {"advertise-client-urls": f"http://other:1, https://{HOST}:2379"}
        member = member_tls("a", urls, {"cert-file": cert, "trusted-ca-file": CA})
        return [
            len(
                tls_rules.client_port_problems(
                    member, certificate_file("a", "ours", ours.cert), build(release)
                )
            ),
            len(tls_rules.gateway_problems(member, build(release))),
            len(tls_rules.etcdctl_problems(member, build(release))),
        ]

    assert judged(GOOD, "3.7.1") == judged(SERVER_ONLY, "3.3.15") == judged(CN_ONLY, "3.4.16") == [0, 0, 0]
    assert judged(GOOD, "3.5.16", ours=SHA1) == [1, 0, 0]
    assert judged(SERVER_ONLY, "3.4.16") == [0, 1, 0]
    assert judged(CN_ONLY, "3.5.16") == [0, 0, 1]


@pytest.mark.parametrize(
    ("waived", "level"), [([], "error"), (["peer-certificates"], "waived"), (["certificates"], "waived")]
)
def test_the_remedy_names_the_source_address_too_since_sans_turn_its_check_on(waived, level):
    members, findings = pair_of(CN_ONLY), Findings(waived)
    report_peer_problems(findings, tls_rules.peer_problems(members, {"b": build("3.5.16")}), members)
    (finding,) = findings.all
    assert (finding.check, finding.host, finding.level) == ("peer-certificates", "a", level)
    assert f"subjectAltName=DNS:{HOST},IP:{ADDRESS} and" in finding.advice
    assert ("add peer-certificates to `waive`" in finding.advice) == (level == "error")


@pytest.mark.parametrize(
    ("arriving", "expected"),
    [("1 2", ("1", "2")), ("1 2 9", ("1", "2")), ("1 9", ("1", "9")), ("9", ("9", "9")), ("", ("1", "2"))],
)
def test_behind_nat_the_address_that_arrives_counts(arriving, expected):
    seen = seen_sources({"a": {"1"}, "b": {"2"}}, set(arriving.split()))
    assert (*seen["a"], *seen["b"]) == expected


@pytest.mark.parametrize("little_endian", [True, False])
def test_any_connection_table_is_read_back(little_endian):
    def digits(address):
        words = [address.packed[at : at + 4] for at in range(0, len(address.packed), 4)]
        return "".join((word[::-1] if little_endian else word).hex().upper() for word in words)

    chance = random.Random(1)
    for _ in range(200):
        plain = ipaddress.ip_address(chance.randbytes(chance.choice((4, 16))))
        mapped = plain.version == 4 and chance.random() < 0.5
        written, port = (
            digits(ipaddress.ip_address(f"::ffff:{plain}") if mapped else plain),
            chance.randrange(65536),
        )
        table = "".join(
            f"  12: {written}:{port:04X} {written}:094C {state} 0:0\n" for state in ("01", "0A", "06")
        )
        assert parse_connections(table, little_endian=little_endian) == [
            Connection(str(plain), port, str(plain), 2380)
        ]


def test_look_ups_keep_their_direction_and_skip_what_is_no_entry():
    found = parse_lookups(
        "both # x\nboth\nboth ::1 A b # c\nforward 192.0.2.1 f\nreverse 192.0.2.1 r.\nboth x y"
    )
    assert [found.addresses_of(name) for name in ("a", "c", "F.", "r")] == [{"::1"}, set(), {ADDRESS}, set()]
    assert (found.names_of("::1"), found.names_of(ADDRESS)) == ({"A", "b"}, {"r"})


def test_a_damaged_certificate_is_read_or_refused_and_never_crashes():
    chance, refused = random.Random(2), 0
    for _ in range(300):
        pem = bytearray(GOOD.cert)
        pem[chance.randrange(28, len(pem) - 28)] = chance.choice(b"ABCxyz019")
        try:
            faults(pair_of(KeyPair(bytes(pem), b"")), "3.5.16")
        except Refused:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize(
    ("content", "go", "godebug", "assumed"),
    [
        (b"#!/bin/sh\necho Go Version: go1.15.9", 15, {}, False),
        (
            b"\0\xff Go buildinf:\x08\x02" + bytes(16) + b"\x08go1.24.0\nbuild\tDefaultGODEBUG=a=1\n",
            24,
            {"a": "1"},
            False,
        ),
        (b"\0for another processor", 12, {}, True),
        (b"", 12, {}, True),
    ],
)
def test_a_programs_own_go_counts_before_upstreams(tmp_path, content, go, godebug, assumed):
    (program := tmp_path / "etcd").write_bytes(content)
    program.chmod(0o700)
    assert build_of(program, Release(3, 4, 16)) == Build(Release(3, 4, 16), go, godebug, assumed)
