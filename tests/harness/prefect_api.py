"""A client of Prefect's HTTP API, and a key that looks like markup."""

import base64

import httpx

from etcdlift.lab.host import wait_for

HOSTILE = "<script>alert(1)</script>|[red]x"
FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


def eventually(look, what, timeout=240):
    """Waits as `wait_for` does, but asks less often, since each answer costs Prefect's server."""
    return wait_for(look, what, timeout, pause=0.5)


class Api:
    def __init__(self, url, password=None):
        headers = (
            {"Authorization": f"Basic {base64.b64encode(password.encode()).decode()}"} if password else {}
        )
        self.http = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}")["id"]

    def start(self, deployment, /, **parameters):
        return self.post(
            f"/deployments/{self.deployment(deployment)}/create_flow_run", parameters=parameters
        )["id"]

    def runs(self, name):
        """Newest first."""
        return self.post("/flow_runs/filter", flow_runs={"name": {"any_": [name]}}, sort="START_TIME_DESC")

    def artifacts(self, run):
        return {
            a["key"]: a for a in self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [run]}})
        }

    def await_state(self, run, wanted):
        def settled():
            state = self.get(f"/flow_runs/{run}")["state"]
            return state if state["type"] in (wanted, *FINAL) else None

        state = eventually(settled, f"the run to be {wanted}")
        assert state["type"] == wanted, state["message"]
        return state

    def await_message(self, run, wanted, words):
        """Waits for our own last word, which may follow one of Prefect's."""

        def said():
            state = self.get(f"/flow_runs/{run}")["state"]
            return state if state["type"] in FINAL and words in (state["message"] or "") else None

        state = eventually(said, f"the run to end with {words!r}")
        assert state["type"] == wanted, state["message"]
        return state["message"]
