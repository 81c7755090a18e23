"""The Prefect runs that a job is a part of."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

from etcdlift import prefect_private
from etcdlift.tasks.run_page import SERVER_FAULTS
from etcdlift.tasks.ui_words import UiWords


@dataclass(frozen=True)
class FlowRuns:
    name: str = ""  # such as `prod upgrade`; the keys of the artifacts begin with it
    # The present run first, and then each flow that has called it in this process. Empty outside any flow.
    chain: list[FlowRun] = field(default_factory=list)
    is_ours: bool = False  # the present run is one of etcdlift's flows, whose final state is ours to choose
    settings: dict[str, str] = field(default_factory=dict, repr=False)  # by which to reach their server

    @classmethod
    def of_this_call(cls, name: str, *, is_ours: bool) -> Self:
        context = FlowRunContext.get()
        if not (context and context.flow_run):
            return cls(name)
        chain = [context.flow_run]
        client = get_client(sync_client=True)
        with suppress(*SERVER_FAULTS):
            while not chain[-1].deployment_id and (call := chain[-1].parent_task_run_id):
                if not (caller := client.read_task_run(call).flow_run_id):
                    break
                chain.append(client.read_flow_run(caller))
        settings = get_current_settings().to_environment_variables(exclude_unset=True)
        return cls(name, chain, is_ours, settings | {"PREFECT_API_URL": str(client.api_url)})

    @property
    def deployed(self) -> FlowRun | None:
        """The run that `serve` or a worker has started this process for."""
        return next((run for run in self.chain if run.deployment_id), None)

    @property
    def is_scheduled(self) -> bool:
        return any(run.auto_scheduled for run in self.chain)

    @property
    def words(self) -> UiWords | None:
        """How advice is shown to whoever has started a deployment. None for a run from a terminal."""
        if not (deployed := self.deployed):
            return None
        command = self.name.partition(" ")[2].partition(" ")[0]
        block = deployed.parameters.get("cluster")
        is_served = self.is_own(deployed) and block in deployed.tags  # `serve` tags with the block's name
        return UiWords(command, str(block) if is_served else "")

    def is_own(self, run: FlowRun) -> bool:
        """Returns whether that is a run of etcdlift's flow, and not of the user's."""
        return self.is_ours and run is self.chain[0]

    def point_prefect_at_them(self) -> None:
        """Gives another process the settings of the one that runs them."""
        os.environ.update(self.settings)
        prefect_private.reload_settings()
