import pytest

from etcdlift.hosts.runtime.interface import without_secrets
from etcdlift.operations.health.remediate import read_failure
from etcdlift.spec.formats.etcd_log import cause_or_tail

START = "2026-01-01 00:00:00.000000 I | etcdmain: etcd Version: 3.3.15\n"
DAMAGE = (
    "2026-01-01 00:00:01.000000 C | etcdserver: read wal error (walpb: crc mismatch) and cannot be repaired\n"
)
PORT = "2026-01-01 00:00:01.000000 C | etcdmain: listen tcp 127.0.0.1:2380: bind: address already in use\n"


@pytest.mark.parametrize(
    ("log", "damaged", "cause"),
    [
        (START + DAMAGE, True, "crc mismatch"),
        (START + PORT, False, "already in use"),
        (START + DAMAGE + START + PORT, False, "already in use"),
        (START + DAMAGE + START, False, "no cause"),
        (START + "x C | etcdserver: open wal error: open /wal/0.wal: permission denied", False, "denied"),
        (START + "x C | etcdserver: open wal error: wal: no space left on device", False, "no space"),
        (START + "x C | etcdmain: error verifying flags", False, "verifying flags"),
        (START + "x I | wal: renamed a file", False, "no cause"),
        (START + "panic: tocommit(9) is out of range [lastIndex(0)]\n" + "\tstack\n" * 50, True, "tocommit"),
        ('{"level":"panic","msg":"failed to recover v3 backend from snapshot"}', True, "backend"),
        ("", False, "no cause"),
    ],
)
def test_only_the_last_start_s_word_on_the_data_counts_as_damage(log, damaged, cause):
    found, said = read_failure(log)
    assert found == damaged and cause in said


@pytest.mark.parametrize(
    "line",
    [
        "pkg/flags: recognized and used environment variable ETCD_INITIAL_CLUSTER_TOKEN=hunter2",
        '{"msg":"recognized and used environment variable","variable-value":"a\\"hunter2"}',
        '{"msg":"starting an etcd server","initial-cluster-token":"hunter2","cors":["*"]}',
        "discovery: using proxy https://user:hunter2@proxy.example.com",
    ],
)
def test_a_log_that_is_shown_quotes_no_setting(line):
    shown = without_secrets(f"{line}\n{PORT}")
    assert "hunter2" not in shown and "<hidden>" in shown and PORT in shown


@pytest.mark.parametrize(
    ("log", "quoted"),
    [
        ("etcd Version: 3\npanic: the cause\n" + "frame\n" * 50, "Its log says:\npanic: the cause"),
        ('{"level":"fatal","msg":"the cause"}\nexit', 'Its log says:\n{"level":"fatal","msg":"the cause"}'),
        (
            "panic: earlier\netcd Version: 3\n" + "1 E | waiting\n" * 20,
            "Its log ends:" + "\n1 E | waiting" * 15,
        ),
    ],
)
def test_a_failed_start_is_quoted_by_its_cause_and_not_by_its_stack(log, quoted):
    assert cause_or_tail(log) == quoted
