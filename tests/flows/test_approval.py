"""Only Resume approves a plan."""

import pytest
from prefect import flow, get_client
from prefect.states import Running, Suspended

from etcdlift.base import Stopped
from etcdlift.tasks.approval import await_resume

pytestmark = pytest.mark.live


@flow
def waiting():
    pass


def answer_with(state):
    with get_client(sync_client=True) as client:
        run = client.create_flow_run(waiting, state=Running()).id
        await_resume(client, [run], "Go ahead?", lambda: client.set_flow_run_state(run, state, force=True))


@pytest.mark.usefixtures("prefect_server")
def test_a_pause_in_the_ui_refuses_the_plan():
    answer_with(Running())
    with pytest.raises(Stopped, match="the plan was refused"):
        answer_with(Suspended())
