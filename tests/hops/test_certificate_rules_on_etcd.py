"""The rules for peer certificates say what two real members do."""

import re
import subprocess
from contextlib import ExitStack

import pytest

from etcdlift.lab.binaries import etcd_folder, release_in
from etcdlift.lab.host import wait_for
from etcdlift.lab.lab import reserve_block
from etcdlift.operations.certificates.tls_rules import Source, peer_problems
from etcdlift.operations.versions.sources import build_of
from etcdlift.spec.formats.spelling import variable_name
from tests.harness.certificates import SERVER, issue, make_ca, member_tls, with_negative_serial, with_sha1

pytestmark = pytest.mark.slow

CA = make_ca()
GOOD = issue(CA, "peer", ["localhost", "127.0.0.1", "127.0.0.2"])
ELSEWHERE = issue(CA, "peer", ["127.0.0.2"])
SERVER_ONLY = issue(CA, "peer", ["127.0.0.1"], [SERVER])
MUTUAL = {"peer-client-cert-auth": "true"}
SKIP = {"experimental-peer-skip-client-san-verification": "true"}
SOURCE = Source("127.0.0.1", frozenset(["localhost"]), frozenset(["localhost"]))
REJECTED = re.compile(r"x509:|bad certificate|rejected connection[^\n]*(tls:|certificate)")


def case(name, version, works, cert, host="127.0.0.1", settings=MUTUAL, **files):
    pems = {"peer-cert-file": cert, "peer-trusted-ca-file": CA}
    pems |= {flag.replace("_", "-"): pair for flag, pair in files.items()}
    return pytest.param(version, works, host, settings, pems, id=f"{name} on {version}")


def forms_a_cluster(program, folder, host, settings, pems):
    for flag, pair in pems.items():
        (folder / flag).write_bytes(pair.cert)
        settings = settings | {flag: folder / flag}
        if flag.endswith("cert-file"):
            (key := folder / flag.replace("cert", "key")).write_bytes(pair.key)
            settings |= {key.name: key}
    with ExitStack() as stack:
        port = stack.enter_context(reserve_block()).getsockname()[1]
        urls = {name: f"https://{host}:{port + number}" for number, name in enumerate("ab", 1)}
        for number, name in enumerate(urls, 3):
            own = settings | {
                "name": name,
                "data-dir": folder / name,
                "initial-cluster": ",".join(map("=".join, urls.items())),
                "initial-advertise-peer-urls": urls[name],
                "listen-peer-urls": urls[name].replace("localhost", "127.0.0.1"),
                "listen-client-urls": f"http://127.0.0.1:{port + number}",
                "advertise-client-urls": f"http://127.0.0.1:{port + number}",
                "heartbeat-interval": 20,
                "election-timeout": 200,
            }
            log = stack.enter_context((folder / "log").open("ab"))
            environment = {variable_name(flag): str(value) for flag, value in own.items()}
            stack.callback(stack.enter_context(subprocess.Popen([program], env=environment, stderr=log)).kill)
        said = (folder / "log").read_text
        wait_for(lambda: "published" in said() or REJECTED.search(said()), "a cluster or a rejection")
        return "published" in said()


@pytest.mark.parametrize(
    ("version", "works", "host", "settings", "pems"),
    [
        case("only a CN", "3.4", True, issue(CA, "localhost"), "localhost"),
        case("only a CN", "3.5", False, issue(CA, "localhost"), "localhost"),
        case("a CN beside an IP SAN", "3.1", True, issue(CA, "localhost", ["127.0.0.1"]), "localhost"),
        case("a CN beside an IP SAN", "3.2", False, issue(CA, "localhost", ["127.0.0.1"]), "localhost"),
        case("no source address", "3.1", True, ELSEWHERE, "127.0.0.2"),
        case("no source address", "3.2", False, ELSEWHERE, "127.0.0.2"),
        case("no source address, skipped", "3.3", False, ELSEWHERE, "127.0.0.2", MUTUAL | SKIP),
        case("no source address, skipped", "3.4", True, ELSEWHERE, "127.0.0.2", MUTUAL | SKIP),
        case("source found by name", "3.2", True, issue(CA, "p", ["127.0.0.2", "localhost"]), "127.0.0.2"),
        case("only serverAuth, no client auth", "3.3", True, SERVER_ONLY, settings={}),
        case("only serverAuth, no client auth", "3.4", False, SERVER_ONLY, settings={}),
        case("a client certificate of its own", "3.4", False, SERVER_ONLY, peer_client_cert_file=GOOD),
        case("a client certificate of its own", "3.5", True, SERVER_ONLY, peer_client_cert_file=GOOD),
        case("a client certificate with no SAN", "3.5", True, GOOD, peer_client_cert_file=issue(CA, "p")),
        case("SHA-1", "3.4", True, with_sha1(GOOD, CA)),
        case("SHA-1", "3.5", False, with_sha1(GOOD, CA)),
        case("a root with SHA-1", "3.5", True, GOOD, peer_trusted_ca_file=with_sha1(CA, CA)),
        case("a negative serial, as Debian's build allows", "3.5", True, with_negative_serial(GOOD, CA)),
        case("a critical key id", "3.5", False, issue(CA, "p", ["127.0.0.1"], critical_key_id=True)),
        case("another CN", "3.2", True, GOOD, settings=MUTUAL | {"peer-cert-allowed-cn": "x"}),
        case("another CN", "3.3", False, GOOD, settings=MUTUAL | {"peer-cert-allowed-cn": "x"}),
    ],
)
def test_the_rules_and_etcd_agree(tmp_path, version, works, host, settings, pems):
    folder = etcd_folder(version)
    members = [
        member_tls(name, settings, pems, host, sources=dict.fromkeys("ab", (SOURCE,))) for name in "ab"
    ]
    problems = peer_problems(members, dict.fromkeys("ab", build_of(folder / "etcd", release_in(folder))))
    try:
        assert (not problems, forms_a_cluster(folder / "etcd", tmp_path, host, settings, pems)) == (
            works,
            works,
        )
    finally:
        for log in tmp_path.glob("*/member/wal*/*"):  # 64 MB each
            log.unlink()
