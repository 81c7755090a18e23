"""`serve` with its own Prefect server, used as an operator would: in a browser, and by its schedules."""

import http.server
import json
import re
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import httpx
import pytest

from etcdlift.spec.load import load_cluster
from tests.harness.prefect_api import HOSTILE, Api, eventually
from tests.harness.served import ARTIFACT, ROOT, browsing, choose, open_summary, serving, shows, start

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
WINDOW = (datetime.now(UTC) + timedelta(days=2)).replace(microsecond=0)
BLOCK = "/block_types/slug/etcdlift-cluster/block_documents/name/lab"
HOSTILE_KEY = f"/kubernetes.io/{HOSTILE}"  # the masters own it, so it needs no policy


@pytest.fixture(scope="module")
def served(make_module_lab, tmp_path_factory):
    lab = make_module_lab(members=1, tls=False, profile="openshift", writer_rate=1)
    with lab.cluster_file.open("a") as file:
        file.write(
            "schedules: {health: 20s, backup: 'off', config: 'off', preflight: 'off', "
            f"upgrade: {{at: '{WINDOW}', not_after: '{WINDOW + timedelta(hours=2)}'}}}}\n"
        )
    with serving(lab, tmp_path_factory.mktemp("prefect"), "--metrics", "0") as served:
        yield served


@pytest.fixture(scope="module")
def page(served):
    with browsing(served) as page:
        yield page


def save_section(page, title, text):
    section = page.locator("form .group").filter(has=page.get_by_text(f"{title} (Optional)", exact=True))
    editor = section.locator(".cm-content")
    # On a busy machine the editor can drop the selection, and then keeps its old text after the new.
    eventually(
        lambda: editor.fill(text) or editor.inner_text().strip() == text, "the editor to hold the text"
    )
    page.get_by_role("button", name="Save").click()


def test_scheduled_health_names_what_is_down_and_says_when_it_is_back(served):
    def newest(state):
        ended = [run for run in served.api.runs("lab health") if run["state_type"] in ("COMPLETED", "FAILED")]
        return ended and ended[0]["state_type"] == state and ended[0]

    def on_top():
        return served.api.get("/artifacts/lab-health-summary/latest")["description"]

    host = served.lab.hosts[0]
    host.stop("origin-node")
    try:
        failed = eventually(lambda: newest("FAILED"), "a scheduled health pass to fail")
    finally:
        host.start("origin-node")
    assert failed["auto_scheduled"] and re.search("node etcd1: .*origin-node", failed["state"]["message"])
    assert on_top().startswith("Failed")
    eventually(lambda: newest("COMPLETED"), "one to pass")
    assert on_top().startswith("Done")
    assert not (served.lab.folder / "state/reports").exists()


def test_the_blocks_form_is_short_and_its_schedules_take_effect(served, page):
    from etcdlift.blocks import EtcdCluster

    def schedules(flow):
        deployment = served.api.get(f"/deployments/name/etcdlift-{flow}/lab {flow}")
        return [each["schedule"].get("cron") for each in deployment["schedules"]]

    page.goto(f"{served.url}/v2/blocks/block/{served.api.get(BLOCK)['id']}/edit")
    shows(page, "identity_file", "block")
    page.set_viewport_size({"width": 1280, "height": 1000})
    assert page.locator("form").bounding_box()["height"] < 8000
    assert not re.search(r"\bField\b|Maxunhealthy", page.locator("form").inner_text())

    wanted = served.api.get(BLOCK)["data"]["schedules"] | {"health": "off", "backup": "7 3 1 1 *"}
    save_section(page, "Schedules", json.dumps(wanted))
    eventually(lambda: (schedules("health"), schedules("backup")) == ([], ["7 3 1 1 *"]), "the edit", 60)
    edited, file = EtcdCluster(**served.api.get(BLOCK)["data"]), load_cluster(served.lab.cluster_file)
    assert (edited.etcd_hosts, edited.client_hosts) == (file.etcd_hosts, file.client_hosts)


@pytest.mark.parametrize(("typed", "fault"), [('{"health": "5m"', "Invalid JSON"), ("", "required")])
def test_a_typo_in_a_section_is_shown_in_the_form_and_not_saved(served, page, typed, fault):
    before = served.api.get(BLOCK)
    page.goto(f"{served.url}/v2/blocks/block/{before['id']}/edit")
    save_section(page, "Schedules", typed)
    shows(page, fault, "typo", "form .group")
    assert served.api.get(BLOCK)["data"] == before["data"]


def test_a_block_that_has_lost_a_section_on_another_server_is_refused(served):
    block = served.api.get(BLOCK)

    def store(data):
        body = {"data": data, "merge_existing_data": False}
        served.api.http.patch(f"/block_documents/{block['id']}", json=body).raise_for_status()

    store({name: value for name, value in block["data"].items() if name != "schedules"})
    try:
        refused = served.api.await_state(served.api.start("etcdlift-status/lab status"), "FAILED")
    finally:
        store(block["data"])
    assert "has lost schedules" in refused["message"]


def test_a_refusal_reads_as_one_and_is_among_ones_own_runs(served, page):
    run = start(served, page, "upgrade", to="9.9")
    message = served.api.await_state(run, "FAILED")["message"]
    assert message.startswith("Refused: ") and "give `to` = 3.7, or install" in message
    page.goto(f"{served.url}/v2/runs/flow-run/{run}?tab=Logs")
    shows(page, "Refused: preflight failed. Cause", "refusal-log")
    logs = served.api.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}})
    assert not [log for log in logs if re.search("Traceback|Finished in state", log["message"])]
    open_summary(served, page, run)
    shows(page, re.compile("Refused.*not to 9.9.*nothing was changed", re.DOTALL), "refusal", ARTIFACT)

    page.goto(re.search(r"Your own runs: (\S+)", served.log.read_text())[1])
    shows(page, "lab upgrade", "own-runs")
    assert "lab health" not in page.locator("body").inner_text()


def test_each_deployment_has_one_name_of_its_own(served, page):
    names = [deployment["name"] for deployment in served.api.post("/deployments/filter")]
    assert len(set(names)) == len(names) and "lab purge-v2" in names
    assert served.api.get("/deployments/name/etcdlift-purge-v2/lab purge-v2")["name"] == "lab purge-v2"
    assert served.api.http.get("/deployments/name/etcdlift-purge-v2/lab").status_code == 404
    page.goto(f"{served.url}/v2/deployments")
    shows(page, "lab backup", "deployments")


def test_metrics_are_served_on_loopback(served):
    url = re.search(r"http://127\.0\.0\.1:\d+/metrics", served.log.read_text())[0]
    healthy = 'etcdlift_healthy{cluster="lab"} 1.0'
    eventually(lambda: healthy in httpx.get(url, trust_env=False).text, "the first reading", 90)


def test_the_upgrade_is_scheduled_once_with_its_window(served):
    only = {"id": {"any_": [served.api.deployment("etcdlift-upgrade/lab upgrade")]}}
    scheduled = {"tags": {"all_": ["auto-scheduled"]}}
    find = partial(served.api.post, "/flow_runs/filter", deployments=only, flow_runs=scheduled)
    (run,) = eventually(find, "the scheduler")
    assert datetime.fromisoformat(run["expected_start_time"]) == WINDOW
    assert datetime.fromisoformat(run["parameters"]["not_after"]) == WINDOW + timedelta(hours=2)
    assert run["parameters"]["approved"] is False


def test_the_server_asks_for_a_password_that_only_its_owner_can_read(served):
    assert Api(f"{served.url}/api").http.post("/block_documents/filter").status_code == 401
    assert (served.home / "etcdlift-password").stat().st_mode & 0o077 == 0
    assert served.password not in served.log.read_text()


def test_the_manuals_automation_alerts_on_drift(served):
    alerts = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.handle_request, daemon=True).start()
        script = (
            "from prefect.blocks.notifications import CustomWebhookNotificationBlock as Hook\n"
            f"Hook(name='on-call', url='http://127.0.0.1:{hook.server_port}',"
            " json_data={'text': '{{subject}}: {{body}}'}).save('on-call')\n"
        ) + re.search(r"```python\n(.*?)```", (ROOT / "docs/prefect.md").read_text(), re.DOTALL)[1]
        login = {"PREFECT_API_URL": f"{served.url}/api", "PREFECT_API_AUTH_STRING": served.password}
        subprocess.run([sys.executable, "-c", script], env=served.env | login, check=True)
        served.api.await_state(served.api.start("etcdlift-config/lab config"), "FAILED")
        (alert,) = eventually(lambda: alerts, "the alert")
    assert "lab config failed: Configs have drifted on etcd1. Add the parameter `apply`" in alert


def test_a_key_that_looks_like_markup_is_plain_text_everywhere(served, page):
    served.lab.etcdctl("set", HOSTILE_KEY, "in v2", api=2)
    served.lab.etcdctl("put", HOSTILE_KEY, "in v3")
    command = [sys.executable, "-m", "etcdlift", "upgrade", "lab", "--yes"]
    refused = subprocess.run(command, env=served.env, capture_output=True, text=True, cwd=served.home)
    served.lab.etcdctl("del", HOSTILE_KEY)
    assert refused.returncode == 2 and HOSTILE in refused.stderr, refused.stderr

    page.goto(Path(re.search("Report: (.*)", refused.stderr)[1]).as_uri())
    shows(page, HOSTILE, "refused-report")
    run = served.api.runs("lab upgrade")[0]["id"]
    open_summary(served, page, run)
    shows(page, HOSTILE, "refused-summary", ARTIFACT)
    page.goto(f"{served.url}/v2/runs/flow-run/{run}?tab=Logs")
    shows(page, HOSTILE, "refused-log")


def test_an_upgrade_is_started_cancelled_retried_and_approved_in_the_ui(served, page):
    api, lab = served.api, served.lab
    page.goto(f"{served.url}/v2/deployments/deployment/{api.deployment('etcdlift-upgrade/lab upgrade')}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Quick run").click()
    shows(page, "The end of the maintenance window", "form")
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("dialog").get_by_role("button", name="Run", exact=True).click()
    run = created.value.json()["id"]

    api.await_state(run, "PAUSED")
    choose(served, page, run, "Cancel")
    eventually(lambda: "Cancelled flow run" in served.log.read_text(), "the runner to let go of it")
    api.await_message(run, "CANCELLED", "the plan was refused")
    states = api.get(f"/flow_run_states/?flow_run_id={run}")
    assert not [state for state in states if "successfully" in (state["message"] or "")]
    choose(served, page, run, "Retry")
    api.await_state(run, "PAUSED")
    open_summary(served, page, run)
    shows(
        page,
        re.compile("Waiting for approval.*down for about.*origin-master on etcd1", re.DOTALL),
        "plan",
        ARTIFACT,
    )
    assert lab.etcdctl("get", "", "--prefix", "--keys-only").strip() == ""

    choose(served, page, run, "Resume")
    api.await_state(run, "COMPLETED")
    assert lab.etcdctl("get", HOSTILE_KEY, "--print-value-only").strip() == "in v2"
    page.goto(f"{served.url}/v2/runs/flow-run/{run}?tab=Artifacts")
    shows(page, "lab-upgrade-summary", "artifacts")
    artifacts = api.artifacts(run)
    assert "storage_key" in artifacts.pop(None)["data"]  # Prefect's own note of where the result lies
    assert set(artifacts) == {"lab-upgrade-summary", "lab-upgrade-progress"}
    assert artifacts["lab-upgrade-progress"]["data"] == 100

    open_summary(served, page, run)
    in_order = "Done.*downtime.*Next.*Granted.*ETCD_QUOTA_BACKEND_BYTES.*Verify the difference.*The plan"
    shows(page, re.compile(in_order, re.DOTALL), "summary", ARTIFACT)
    page.get_by_role("link", name="Open the report").click()
    shows(page, "Done: upgrade of lab", "report")
    page.set_viewport_size({"width": 390, "height": 1000})
    assert page.locator("td").evaluate_all("all => all.every(c => c.getBoundingClientRect().right <= 390)")
    assert httpx.get(f"{served.url}/reports/{'0' * 32}.html", trust_env=False).status_code == 404


def test_no_table_overflows_on_a_laptop_or_breaks_a_word_on_a_phone(served, page):
    run = served.api.start("etcdlift-status/lab status")
    served.api.await_state(run, "COMPLETED")
    open_summary(served, page, run)
    shows(page, "/kubernetes.io", "status", f"{ARTIFACT} td")
    for width in (1280, 1400, 1536):
        page.set_viewport_size({"width": width, "height": 1000})
        cells = page.locator(f"{ARTIFACT} :is(td, th)")
        overflows = "all => all.map(c => c.scrollWidth > c.clientWidth + 1)"
        # The UI draws the page anew at some widths, and has no table meanwhile.
        assert not any(eventually(partial(cells.evaluate_all, overflows), "the tables to be drawn"))
    page.set_viewport_size({"width": 390, "height": 1000})
    is_broken = """all => all.map(cell => {
        const text = document.createRange();
        text.selectNodeContents(cell);
        return !cell.textContent.includes(" ") && text.getClientRects().length > 1;
    })"""
    assert not any(eventually(partial(cells.evaluate_all, is_broken), "the tables to be drawn"))


def test_a_backup_is_found_and_restored_in_the_ui(served, page):
    api, lab = served.api, served.lab
    lab.etcdctl("put", "/app/a", "backed up")
    api.await_state(start(served, page, "backup"), "COMPLETED")
    lab.etcdctl("put", "/app/a", "damaged")

    refused = api.await_state(start(served, page, "restore", backup="yesterday"), "FAILED")
    assert "the deployment `lab backup` with `only_lists` on" in refused["message"]
    listing = start(served, page, "backup", only_lists=True)
    api.await_state(listing, "COMPLETED")
    open_summary(served, page, listing)
    shows(page, re.compile("Reason: before upgrade"), "backups", ARTIFACT)
    row = r"(\d{8}T\d{6}Z-\w{4})\s+Taken: \d{4}-[^\n]*Reason: backup"
    (backup,) = eventually(lambda: re.findall(row, page.locator(ARTIFACT).inner_text()), "the list")

    run = start(served, page, "restore", backup=backup)
    api.await_state(run, "PAUSED")
    open_summary(served, page, run)
    shows(page, re.compile(f"Waiting for approval.*{backup}", re.DOTALL), "restore-plan", ARTIFACT)
    choose(served, page, run, "Resume")
    api.await_state(run, "COMPLETED")
    assert lab.etcdctl("get", "/app/a", "--print-value-only").strip() == "backed up"


def test_ctrl_c_ends_it_and_its_server(served):
    served.process.send_signal(signal.SIGINT)
    assert served.process.wait(120) == 0
    assert "Traceback" not in served.log.read_text()
    with pytest.raises(httpx.TransportError):
        served.api.get("/health")
