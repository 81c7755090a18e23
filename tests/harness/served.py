"""`serve` with its own Prefect server, and a browser on its UI."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.prefect_api import Api, eventually

ROOT = Path(__file__).parents[2]
PATIENCE = 120_000
ARTIFACT = "[data-testid=markdown-display]"  # as it is shown, and not its source or the run's message


@contextmanager
def serving(lab, home, *options):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
    env |= {"PREFECT_HOME": str(home), "PYTHONPATH": str(ROOT), "PREFECT_RUNNER_POLL_FREQUENCY": "2"}
    log = home / "serve.log"
    with log.open("w") as out:
        command = [sys.executable, "-m", "etcdlift", "serve", lab.cluster_file, *options]
        process = subprocess.Popen(command, env=env, stdout=out, stderr=out, cwd=home)
    try:
        eventually(lambda: "Serving" in log.read_text() or process.poll() is not None, "serve to start")
        assert process.poll() is None, log.read_text()
        url = re.search(r"UI: (\S+)", log.read_text())[1]
        password = (home / "etcdlift-password").read_text().strip()
        api = Api(f"{url}/api", password)
        yield SimpleNamespace(
            lab=lab, home=home, env=env, log=log, process=process, url=url, password=password, api=api
        )
    finally:
        process.terminate()
        process.wait(120)


@contextmanager
def browsing(served):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(PATIENCE)
        page.on("dialog", lambda dialog: pytest.fail("a script ran"))
        page.goto(served.url)
        page.locator("input[type=password]").fill(served.password)
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        yield page
        browser.close()


def shows(page, text, picture, within="body"):
    """With ETCDLIFT_TEST_SCREENSHOTS, it leaves pictures in that folder, as a phone and a laptop show it."""
    expect(page.locator(within).filter(has_text=text, visible=True).first).to_be_visible(timeout=PATIENCE)
    for width in (390, 1280) if (folder := os.environ.get("ETCDLIFT_TEST_SCREENSHOTS")) else ():
        page.set_viewport_size({"width": width, "height": 1000})
        page.wait_for_timeout(300)
        page.screenshot(path=f"{folder}/{picture}-{width}.png", full_page=True)


def open_summary(served, page, run):
    page.goto(f"{served.url}/v2/runs/flow-run/{run}?tab=Artifacts")
    page.get_by_role("heading", name=re.compile("-summary$")).click()
    page.wait_for_url("**/artifacts/**")


def start(served, page, flow, **fields):
    """Starts a deployment by its form, and returns the run. A field is given by its label."""
    deployment = served.api.deployment(f"etcdlift-{flow}/lab {flow}")
    page.set_viewport_size({"width": 1280, "height": 1000})
    page.goto(f"{served.url}/v2/deployments/deployment/{deployment}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Quick run").click()
    form = page.get_by_role("dialog")
    for name, value in fields.items():
        label = re.compile(rf"^{name}( \(Optional\))?$")
        field = form.locator(".group").filter(has=page.get_by_text(label)).last
        if value is True:
            field.get_by_role("switch").click()
            continue
        field.wait_for()
        if field.get_by_role("tab").count():  # one that may be None
            field.get_by_role("tab").first.click()
        field.get_by_role("textbox").fill(value)
    with page.expect_response("**/create_flow_run") as created:
        form.get_by_role("button", name="Run", exact=True).click()
    return created.value.json()["id"]


def choose(served, page, run, action):
    page.goto(f"{served.url}/v2/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action).click()
    with page.expect_response(re.compile("set_state|resume")):
        page.locator("[role=dialog], [role=alertdialog]").get_by_role("button", name=action).last.click()
