"""Blocks, and runs from a terminal as Prefect records them."""

import os
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest

from etcdlift.base import Refused, Stopped
from etcdlift.cli.looking import read_cluster
from etcdlift.cli.running import run_flow
from etcdlift.report.console import TerminalOperator
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.load import load_cluster
from etcdlift.spec.schedules import Schedules
from tests.harness.cluster_file import set_in_cluster_file
from tests.harness.engine import open_run
from tests.harness.prefect_api import eventually

pytestmark = pytest.mark.live

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def lab(make_module_lab):
    lab = make_module_lab(members=1, keys=20)  # its TLS settings are due a rewrite and a restart
    set_in_cluster_file(lab, {("name",): unique(), ("migration", "quiet_period"): 0.3})
    return lab


def unique():
    return f"t-{uuid4().hex[:8]}"


def edit_block(api, block, data):
    api.http.patch(f"/block_documents/{block}", json={"data": data}).raise_for_status()


def last_run(api, lab, flow):
    return api.runs(f"{load_cluster(lab.cluster_file).name} {flow}")[0]


def v3_keys(lab):
    return lab.etcdctl("get", "", "--prefix", "--keys-only").split()


class TestCatalog:
    def test_every_flow_is_described_and_in_prefect_yaml(self):
        from etcdlift.flows.catalog import all_flows, rollout, survey

        flows = dict(sorted((all_flows() | {"survey": survey, "rollout": rollout}).items()))
        listed = read_yaml((ROOT / "deployments/prefect.yaml").read_text(), "prefect.yaml")["deployments"]
        assert [entry["entrypoint"] for entry in listed] == [f"etcdlift.flows.{n}.{n}" for n in flows]
        for name, flow in flows.items():
            assert flow.name == f"etcdlift-{name.replace('_', '-')}" and flow.description
            assert [n for n, p in flow.parameters.properties.items() if not p.get("description")] == []

    def test_schedules_pass_only_what_their_flows_take_and_change_nothing_unasked(self):
        from etcdlift.flows.catalog import all_flows, schedules_of

        window = {"at": "2030-01-12 02:00", "not_after": "2030-01-12 04:00", "to": "3.4"}
        schedules = schedules_of(Schedules(timezone="Europe/Berlin", upgrade=window))
        assert set(schedules) == {"health", "backup", "config", "preflight", "upgrade"}
        for name, schedule in schedules.items():
            assert set(schedule.parameters) <= set(all_flows()[name].parameters.properties)
            assert not {"approved", "apply", "remediate"} & {n for n, v in schedule.parameters.items() if v}
        assert schedules["health"].interval == timedelta(minutes=1)
        assert schedules["upgrade"].rrule.startswith("DTSTART:20300112T010000Z")
        assert schedules["upgrade"].parameters["not_after"] == "2030-01-12T04:00:00+01:00"
        assert "backup" not in schedules_of(Schedules(backup="off"))
        drill = schedules_of(Schedules(rehearse="0 4 * * 0", upgrade=window))["rehearse"].parameters
        assert drill == {"backup": "latest", "to": "3.4", "strategy": None, "purge_v2": False}
        assert set(drill) <= set(all_flows()["rehearse"].parameters.properties)


class TestBlocks:
    def test_a_block_holds_all_that_its_file_does(self, prefect_server):
        from etcdlift.blocks import EtcdCluster
        from etcdlift.blocks.cluster import load_cluster_block

        file, name = ROOT / "deployments/openshift.yaml", unique()
        EtcdCluster.from_file(file).save(name)
        assert load_cluster_block(name).model_dump() == load_cluster(file).model_dump()

    def test_a_key_pasted_into_a_block_logs_in_and_is_shown_nowhere(self, lab, lift, api, tmp_path):
        from etcdlift.blocks import EtcdCluster, SshCredentials

        name, key = unique(), (lab.folder / "ssh/id_ed25519").read_text()
        saved = SshCredentials().save(name)
        (tmp_path / "empty").touch()
        spec = load_cluster(lab.cluster_file)
        ssh = spec.ssh.model_copy(
            update={"identity_file": None, "config_file": str(tmp_path / "empty"), "credentials": name}
        )
        EtcdCluster.from_spec(spec.model_copy(update={"ssh": ssh})).save(name)
        lift("preflight", name, expect=2)

        edit_block(api, saved, {"private_key": key.replace("\n", " ")})
        assert lift("preflight", name, "--json").json["ok"]
        refused = lift("upgrade", name, "--json", expect=2)
        run = api.runs(f"{name} upgrade")[0]
        seen = [refused, run, api.artifacts(run["id"]), api.get(f"/block_documents/{saved}")]
        assert key.split("\n")[2] not in str(seen) + Path(refused.json["report"]).read_text()

    def test_the_other_secrets_come_from_the_blocks_that_a_file_names(self, prefect_server, tmp_path):
        from etcdlift.blocks import BackupStore, EtcdCredentials

        name = unique()
        EtcdCredentials(user="admin", password="hunter2").save(name)
        BackupStore(url="s3://bucket/etcd", options={"secret": "hunter3"}).save(name)
        file = tmp_path / "c.yaml"
        file.write_text(f"name: a\netcd: {{credentials: {name}}}\nbackup: {{store: {name}}}\n")
        _, credentials = read_cluster(str(file))
        assert (credentials.etcd.user, credentials.etcd.password.get_secret_value()) == ("admin", "hunter2")
        assert (credentials.backup_url, credentials.backup_options) == (
            "s3://bucket/etcd",
            {"secret": "hunter3"},
        )
        assert "hunter" not in repr(credentials)

    def test_a_missing_or_broken_block_is_refused_by_name(self, lift, api, tmp_path):
        from etcdlift.blocks import EtcdCluster

        name = unique()
        assert f"no file {name!r}" in lift("status", name, expect=2).err
        saved = EtcdCluster(name="a", ssh={"credentials": "nobody-saved-this"}).save(name)
        assert "SSH Credentials block named 'nobody-saved-this'" in lift("upgrade", name, expect=2).err
        edit_block(api, saved, {"lock_timeout": "soon"})
        assert "lock_timeout: " in lift("status", name, expect=2).err

    def test_an_edit_is_not_lost_while_something_else_writes_to_the_database(self, api):
        from etcdlift.blocks import EtcdCluster

        saved = EtcdCluster(name="a").save(unique())
        database = Path(os.environ["PREFECT_HOME"], "prefect.db")
        with closing(sqlite3.connect(database, timeout=60, check_same_thread=False)) as other:
            other.execute("BEGIN IMMEDIATE")
            threading.Timer(1, other.rollback).start()
            edit_block(api, saved, {"name": "b"})
        assert api.get(f"/block_documents/{saved}")["data"]["name"] == "b"

    def test_two_clusters_cannot_be_served_under_one_name(self, lift, tmp_path):
        for file, name in (("a.yaml", "Prod.1"), ("b.yaml", "prod_1")):
            (tmp_path / file).write_text(f"name: {name}\n")
        assert (
            "both be the block 'prod-1'"
            in lift("serve", tmp_path / "a.yaml", tmp_path / "b.yaml", expect=2).err
        )

    def test_looking_at_a_file_that_names_no_block_imports_no_prefect(self, lab):
        script = (
            "import sys; from etcdlift.cli.main import main\n"
            "for command in ('preflight', 'plan', 'status', 'verify', 'config', 'health'):\n"
            "    main([command, sys.argv[1]])\n"
            "assert 'prefect' not in sys.modules"
        )
        done = subprocess.run(
            [sys.executable, "-c", script, lab.cluster_file], capture_output=True, text=True, cwd=ROOT
        )
        assert done.returncode == 0 and "Preflight passed" in done.stdout, done.stderr


class TestRuns:
    """One cluster, in order: from untouched to upgraded."""

    def test_a_server_that_does_not_answer_is_refused(self, lab, lift):
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{closed.getsockname()[1]}/api"}):
                assert "cannot be used" in lift("upgrade", lab.cluster_file, "--yes", expect=2).err

    def test_a_check_that_fails_is_a_failed_run(self, lab, api):
        for flow in ("preflight", "plan", "status"):
            assert run_flow(flow, str(lab.cluster_file)).ok
            assert last_run(api, lab, flow)["state_type"] == "COMPLETED"
        drift = run_flow("config", str(lab.cluster_file))
        run = last_run(api, lab, "config")
        assert not drift.ok and (run["state_type"], run["state"]["message"]) == ("FAILED", drift.summary)
        (summary,) = api.artifacts(run["id"]).values()
        assert "```diff" in summary["data"]
        assert not run_flow("plan", str(lab.cluster_file), to="3.3").ok
        assert "Refused: [versions] " in last_run(api, lab, "plan")["state"]["message"]

    def test_the_tests_notice_a_run_that_fails_once_its_work_is_done(self, lab, lift, monkeypatch):
        monkeypatch.setattr("etcdlift.flows.conduct.summed_up", lambda *_: 1 / 0)
        with pytest.raises(AssertionError, match=r"(?s)exit status 0 hides .*ZeroDivisionError"):
            lift("backup", lab.cluster_file)

    def test_a_script_that_gives_no_approval_is_refused(self, lab, api):
        from etcdlift.flows.upgrade import upgrade

        with pytest.raises(Refused, match="not approved") as refusal:
            upgrade(str(lab.cluster_file))
        assert "Refused: upgrade" in Path(refusal.value.details["report"]).read_text()

    def test_a_scheduled_run_waits_for_the_lock_and_no_other_does(self, lab, lift, monkeypatch):
        with ExitStack() as other:
            other.enter_context(open_run(lab.cluster_file)).begin("config")
            assert "locked" in lift("backup", lab.cluster_file, expect=2).err
            monkeypatch.setattr("etcdlift.tasks.flow_runs.FlowRuns.is_scheduled", True)
            monkeypatch.setattr(TerminalOperator, "say", lambda _, text: "Waiting" in text and other.close())
            assert "proven" in lift("backup", lab.cluster_file).out

    def test_nothing_begins_after_the_window(self, lab, api):
        with pytest.raises(Stopped, match="window ended") as stop:
            run_flow("upgrade", str(lab.cluster_file), not_after=datetime.now(UTC), approved=True)
        assert stop.value.exit_status == 2 and v3_keys(lab) == []
        assert last_run(api, lab, "upgrade")["state_type"] == "FAILED"

    def test_cancel_stops_a_run_from_a_terminal_at_a_safe_point(self, lab, lift, api, monkeypatch):
        def cancel_after_the_copy(recorder, title, *rest):
            if v3_keys(lab):
                run = last_run(api, lab, "upgrade")["id"]
                api.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
                eventually(recorder.wants_stop, "the cancel to be seen")

        monkeypatch.setattr("etcdlift.tasks.recorder.Recorder.end", cancel_after_the_copy)
        stopped = lift("upgrade", lab.cluster_file, "--yes", "--json", expect=1).json
        assert "safe point" in stopped["error"] and "Stopped: upgrade" in Path(stopped["report"]).read_text()
        assert last_run(api, lab, "upgrade")["state_type"] == "CANCELLED"

    @pytest.mark.parametrize(
        ("last_step", "spared"), [("Copy", "the clients' downtime"), ("Cut over", "the restart of etcd1")]
    )
    def test_a_window_that_ends_in_mid_run_lets_nothing_more_be_stopped(
        self, lab, api, monkeypatch, last_step, spared
    ):
        def end_the_window(recorder, title, *rest):
            if title.startswith(last_step):
                recorder.job.run.not_after = datetime.now(UTC)

        monkeypatch.setattr("etcdlift.tasks.recorder.Recorder.end", end_the_window)
        before = lab.hosts[0].pid()
        with pytest.raises(Stopped, match=f"so {spared} did not begin"):
            run_flow("upgrade", str(lab.cluster_file), approved=True)
        assert lab.hosts[0].pid() == before

    def test_the_last_attempt_completes_with_its_report_and_artifacts(self, lab, lift, api):
        done = lift("upgrade", lab.cluster_file, "--yes", "--json").json
        assert "etcdlift rollback" in Path(done["report"]).read_text()
        run = last_run(api, lab, "upgrade")
        assert run["state_type"] == "COMPLETED"
        (summary,) = [
            each["data"] for each in api.artifacts(run["id"]).values() if each["type"] == "markdown"
        ]
        assert summary.startswith("## Done") and "## The plan" in summary and "```diff" in summary
        assert run_flow("verify", str(lab.cluster_file)).ok
