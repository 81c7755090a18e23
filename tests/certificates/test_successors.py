"""What a renewed certificate keeps and gains, and which certificates from elsewhere are refused."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from etcdlift.base import Refused, Release
from etcdlift.cluster import Findings
from etcdlift.etcd.build import Build
from etcdlift.hosts.handshake import first_certificate
from etcdlift.operations.certificates import install, successors
from etcdlift.operations.certificates.go_x509 import UNTRUSTED, Fault, chain_faults, read_certificates
from etcdlift.operations.certificates.held import Held
from etcdlift.operations.certificates.renew import RenewCertsOperation
from etcdlift.operations.certificates.signing import (
    Additions,
    EcdsaKeyOnHost,
    RsaKeyOnHost,
    reissue,
    with_leaf,
)
from etcdlift.operations.certificates.successors import Replacement
from etcdlift.operations.certificates.supplied import check_supplied, replacement_from
from etcdlift.operations.certificates.tls_rules import Problem, Source
from etcdlift.spec.formats.certificates import Authority
from tests.harness.certificates import (
    CLIENT,
    SERVER,
    issue,
    make_ca,
    member_tls,
    with_negative_serial,
    with_sha1,
)

CA = make_ca()
NOW = datetime.now(UTC).replace(microsecond=0)
LIFE = (NOW, NOW + timedelta(days=100))


def read(pair):
    return read_certificates(pair.cert)[0]


def held(pair, *roles, key_path="/a.key"):
    return Held("a", "/a.crt", key_path, roles, pair.cert.decode(), read_certificates(pair.cert))


def renewed(pair, ca, more):
    key = serialization.load_pem_private_key(ca.key, None)
    is_rsa = isinstance(key, rsa.RSAPrivateKey)
    scheme = (padding.PKCS1v15(), hashes.SHA256()) if is_rsa else (ec.ECDSA(hashes.SHA256()),)
    kind = RsaKeyOnHost if is_rsa else EcdsaKeyOnHost
    on_host = kind(key.public_key(), lambda data: key.sign(data, *scheme))
    pem = reissue(read(pair).parsed, Authority(read(ca).parsed, on_host), more, LIFE)
    return read_certificates(pem.encode())[0]


@pytest.mark.parametrize("ca", [CA, Authority.create("ECDSA").pair], ids=["RSA", "ECDSA"])
def test_a_successor_keeps_subject_key_and_names_and_gains_what_is_asked(ca):
    pair = issue(ca, "a", ["a.example", "10.0.0.1"], [SERVER])
    old, new = read(pair), renewed(pair, ca, Additions(("b.example", "::1"), (CLIENT,)))
    new.parsed.verify_directly_issued_by(read(ca).parsed)
    assert (new.parsed.subject, new.parsed.public_key()) == (old.parsed.subject, old.parsed.public_key())
    assert new.sans == "DNS:a.example, DNS:b.example, IP:10.0.0.1, IP:::1"
    assert (new.usages, new.expiry) == ((SERVER, CLIENT), LIFE[1])
    assert new.serial != old.serial
    assert not new.parsed.extensions.get_extension_for_class(x509.BasicConstraints).value.ca


@pytest.mark.parametrize(
    "pair",
    [
        with_sha1(issue(CA, "a"), CA),
        with_negative_serial(issue(CA, "a"), CA),
        issue(CA, "a", critical_key_id=True),
    ],
    ids=["SHA-1", "negative serial", "critical key id"],
)
def test_a_successor_lacks_what_a_new_go_rejects(pair):
    assert successors.has_repairable_fault(held(pair, "client"), [member_tls("a", {}, {})])
    assert not chain_faults([renewed(pair, CA, Additions())], [read(CA)], "clientAuth", successors.NEWEST)


def test_the_chain_and_a_key_in_the_same_file_stay():
    old, new = issue(CA, "old"), issue(CA, "new").cert.decode()
    text = b"Certificate:\n  Not After: soon\n" + old.key + old.cert + CA.cert
    assert with_leaf(text.decode(), new) == old.key.decode() + new + CA.cert.decode()


@pytest.mark.parametrize(
    ("role", "common_name", "names", "gained"),
    [
        ("peer", "a.example", [], ["a.example", "10.0.0.1"]),
        ("peer", "etcd peer", [], ["a.example", "10.0.0.1"]),
        ("peer", "x", ["a.example"], ["10.0.0.1"]),
        ("peer", "x", ["*.example", "10.0.0.1"], []),
        ("server", "alias.example", [], ["10.0.0.9", "alias.example"]),
        ("server", "alias.example", ["10.0.0.8"], ["10.0.0.9"]),
        ("server", "x", ["10.0.0.9"], []),
        ("client", "root", [], []),
    ],
)
def test_the_names_that_are_added(role, common_name, names, gained):
    pair = issue(CA, common_name, names)
    urls = {"advertise-client-urls": "https://10.0.0.9:2379,https://0.0.0.0:2379,http://plain:2379"}
    own = member_tls("a", urls, {"peer-cert-file": pair}, "a.example")
    other = member_tls("b", {}, {}, sources={"a": [Source("10.0.0.1")]})
    assert list(successors.additions(held(pair, role), [own, other]).names) == gained


@pytest.mark.parametrize(
    ("files", "gained"),
    [
        (["cert-file"], ()),
        (["cert-file", "trusted-ca-file"], (CLIENT,)),
        (["cert-file", "trusted-ca-file", "client-cert-file"], ()),
    ],
)
def test_a_server_certificate_gains_client_use_only_where_etcd_logs_in_with_it(files, gained):
    pair = issue(CA, "a", ["a"], [SERVER])
    own = member_tls("a", {}, dict.fromkeys(files, pair))
    assert successors.additions(held(pair, "server"), [own]).usages == gained


def test_the_issuers_lead_through_the_file_to_the_trusted_root():
    middle = make_ca("middle", CA)
    chain = read_certificates(issue(middle, "a").cert + middle.cert)
    assert successors.issuers(chain, [read(make_ca()), read(CA)]) == [read(middle), read(CA)]
    assert successors.issuers(chain[:1], [read(CA)]) == []


@pytest.mark.parametrize(
    ("release", "reloads"),
    [
        ("3.1.20", False),
        ("3.2.18", False),
        ("3.2.19", True),
        ("3.3.3", False),
        ("3.3.4", True),
        ("3.5", True),
    ],
)
def test_which_releases_need_no_restart(release, reloads):
    assert install.reloads(Release.parse(release)) == reloads


@pytest.mark.parametrize(
    ("fault", "renewable", "command"),
    [
        (Fault("is signed with SHA-1"), True, "`etcdlift renew-certs CLUSTER`"),
        (UNTRUSTED, True, "`etcdlift renew-certs CLUSTER --from FOLDER`"),
        (Fault("is signed with SHA-1"), False, None),
        (Fault("is signed with SHA-1", "CA"), True, None),
    ],
)
def test_a_refusal_names_the_command_only_where_that_helps(fault, renewable, command):
    advice = Problem("a", "/a.crt", fault, Build.upstream(Release(3, 5))).remedy(renewable=renewable)
    assert command in advice if command else "renew-certs" not in advice


OLD = issue(CA, "a", ["a.example", "10.0.0.1"])


@pytest.mark.parametrize(
    ("new", "level", "words"),
    [
        (issue(CA, "a", ["A.example", "10.0.0.1", "more"]), None, ""),
        (issue(CA, "a", ["a.example"]), "error", "lacks IP:10.0.0.1"),
        (issue(CA, "a", ["a.example", "10.0.0.1"], [SERVER]), "error", "lacks clientAuth"),
        (issue(CA, "a", ["a.example", "10.0.0.1"], days=-1), "error", "is valid only from"),
        (issue(make_ca(), "a", ["a.example", "10.0.0.1"]), "error", "is not from 'CA'"),
    ],
)
def test_a_certificate_from_elsewhere_must_do_what_the_old_one_does(new, level, words):
    findings = Findings()
    check_supplied(Replacement(held(OLD, "peer"), new.cert.decode()), [read(CA)], NOW, findings)
    assert [(f.level, words in f.message) for f in findings.all] == ([(level, True)] if level else [])


NEW = issue(CA, "a")


@pytest.mark.parametrize(
    ("cert", "key", "words"),
    [
        (b"\xff nonsense", None, "no certificate in PEM form"),
        (NEW.cert, None, "needs its key beside it"),
        (NEW.cert, OLD.key, "not the key of peer.crt"),
        (NEW.cert, b"nonsense", "no key in PEM form"),
        (NEW.cert + NEW.key, NEW.key, "it holds a private key"),
    ],
    ids=range(5),
)
def test_bad_files_from_elsewhere_are_refused(tmp_path, cert, key, words):
    (tmp_path / "peer.crt").write_bytes(cert)
    if key:
        (tmp_path / "peer.key").write_bytes(key)
    with pytest.raises(Refused, match=words):
        replacement_from(tmp_path / "peer.crt", held(OLD, "peer"))


def test_a_key_is_sent_only_if_it_is_new_and_goes_where_etcd_reads_it(tmp_path):
    (tmp_path / "peer.crt").write_bytes(NEW.cert)
    (tmp_path / "peer.key").write_bytes(NEW.key)
    assert replacement_from(tmp_path / "peer.crt", held(NEW, "peer")).key is None
    assert replacement_from(tmp_path / "peer.crt", held(OLD, "peer")).key == NEW.key
    combined = replacement_from(tmp_path / "peer.crt", replace(held(OLD, "peer"), key_path="/a.crt"))
    assert (combined.text.encode(), combined.key) == (NEW.cert + NEW.key, None)


@pytest.mark.parametrize(
    "request_", [(0, False, None), (10**9, False, None), (9, False, "/f"), (None, True, "/f")]
)
def test_options_that_make_no_sense_are_refused(request_):
    with pytest.raises(Refused):
        RenewCertsOperation("cluster.yaml", *request_).check()


@pytest.mark.parametrize("seed", range(20))
def test_the_served_certificate_is_found_however_the_handshake_is_cut(seed):
    chance = random.Random(seed)

    def sized(data, width):
        return len(data).to_bytes(width) + data

    leaf = chance.randbytes(chance.randint(1, 900))
    messages = b"\x02" + sized(chance.randbytes(70), 3) + b"\x0b" + sized(sized(sized(leaf, 3) * 2, 3), 3)
    size = chance.randint(1, 700)
    records = b"".join(
        b"\x16\x03\x03" + sized(messages[at : at + size], 2) for at in range(0, len(messages), size)
    )
    assert first_certificate(records + chance.randbytes(9)) == leaf
    assert first_certificate(records[: chance.randrange(len(records))]) is None
