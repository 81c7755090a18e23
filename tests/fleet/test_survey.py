"""`survey` on real clusters."""

import socket
import time

import pytest

from tests.harness.cluster_file import configure, editing
from tests.harness.stores import V2
from tests.harness.untouched import untouched


@pytest.mark.live
def test_each_cluster_is_a_row_also_one_that_cannot_be_reached_or_read(make_fleet, lift, tmp_path):
    folder, (well, down) = make_fleet(2, tls=True, ttl_share=0)
    lift("backup", well.cluster_file)
    for _ in range(2):
        V2(well).put("/lab/now", "x", ttl=600)
        time.sleep(1)  # v2 notes the time twice a second
    down.hosts[0].stop()
    (folder / "c3.yaml").write_text("name: c3\nssh: {port: 1}\netcd: {hosts: [127.0.0.1]}\n")
    (folder / "c4<i>.yaml").write_text("nmae: c4\n")

    with untouched(well):
        found = lift("survey", folder, "--html", tmp_path / "survey.html", "--json", expect=3).json
    first, second, third, fourth = found["clusters"]
    assert (first["releases"], first["healthy"], first["problems"]) == (["3.2.21"], True, [])
    assert (
        first["v2_keys_not_moved"] == len([entry for entry in well.seeded() if entry.value is not None]) + 1
    )
    assert first["v2_in_use"]
    assert first["certificate_expires"] > time.time() > first["newest_backup"] > time.time() - 600
    assert (second["reachable"], second["healthy"], second["v2_keys_not_moved"]) == (True, False, None)
    assert (third["reachable"], third["newest_backup"]) == (False, 0)
    assert "did you mean 'name'" in fourth["problems"][0]
    assert "c4&lt;i&gt;.yaml" in (tmp_path / "survey.html").read_text()
    assert "1 cluster: 1 with v2 keys that have not moved." in lift("survey", well.cluster_file).out


@pytest.mark.slow
def test_a_host_that_never_answers_is_tried_once(make_lab, lift):
    lab = make_lab(tls=False, keys=5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        configure(lab, ssh={"connect_timeout": 3})
        with editing(lab) as document:
            document["etcd"]["hosts"][2]["ssh"]["port"] = silent.getsockname()[1]
        (row,) = lift("survey", lab.cluster_file, "--json", expect=3).json["clusters"]
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert (row["healthy_members"], row["members"]) == (2, 3)
    assert row["v2_keys_not_moved"]
