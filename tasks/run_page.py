"""A flow run's page in Prefect: one summary that is kept up to date, one progress bar, and the state.

The summary is one artifact, since the UI lists a run's artifacts by their random ids.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
from prefect.client.schemas.objects import Artifact, FlowRun, State
from prefect.client.schemas.sorting import ArtifactSort
from prefect.exceptions import PrefectException

from etcdlift.base import SERVED_REPORTS
from etcdlift.report import layout
from etcdlift.report.markdown import escaped, outcome_markdown
from etcdlift.report.outcome import Outcome
from etcdlift.spec.load import slug
from etcdlift.tasks.ui_words import UiWords

SERVER_FAULTS = (httpx.HTTPError, PrefectException, RuntimeError)
ON_DEMAND = "on-demand"  # the tag of each run that no schedule has started


def is_cancel(state: State[Any] | None) -> bool:
    return bool(state and (state.is_cancelling() or state.is_cancelled()))


def is_pause(state: State[Any] | None) -> bool:
    """Returns whether somebody has chosen Pause in the UI. A wait for approval has another name."""
    return bool(state and state.is_paused() and state.name == "Suspended")


class RunPage:
    def __init__(self, run: FlowRun, name: str, say: Callable[[str], None], words: UiWords | None) -> None:
        self.run = run
        self._client = get_client(sync_client=True)
        self._name = name
        self._words = words
        self._say = say
        self._artifacts: dict[str, UUID] = {}
        self._answering = True

    def show(self, heading: str, outcome: Outcome, *, report: str = "", plan: Outcome | None = None) -> None:
        """Rewrites the summary. The UI lists artifacts in no order, so all the rest follows in that one."""
        outcome = self._worded(outcome)
        sections = [f"## {escaped(heading)}", outcome_markdown(Outcome(outcome.summary))]
        sections[1:1] = [escaped(outcome.heading)] if outcome.heading else []
        sections += [_link(Path(report))] if report else []
        sections.append(outcome_markdown(Outcome(parts=outcome.parts)))
        sections += ["## The plan", outcome_markdown(self._worded(plan))] if plan else []
        self._put("summary", "markdown", _description(heading, outcome), "\n\n".join(sections))

    def says(self, heading: str, outcome: Outcome) -> bool:
        """Returns whether the newest summary of this flow and cluster, if there is one, says the same."""
        with suppress(*SERVER_FAULTS):
            if newest := self._newest("summary"):
                return newest.description == _description(heading, self._worded(outcome))
        return True

    def progress(self, title: str, percent: float) -> None:
        self._put("progress", "progress", escaped(title), round(percent, 1))

    def tag(self, tag: str) -> None:
        with suppress(*SERVER_FAULTS):
            self._client.update_flow_run(self.run.id, tags=sorted({*self.run.tags, tag}))

    def state(self) -> State[Any] | None:
        with suppress(*SERVER_FAULTS):
            return self._client.read_flow_run(self.run.id).state
        return None

    def force(self, state: State[Any]) -> None:
        """Sets the state past Prefect's rules, by which a cancelled run could only end as cancelled."""
        with suppress(*SERVER_FAULTS):
            fresh: State[None] = State(type=state.type, name=state.name, message=state.message)
            self._client.set_flow_run_state(self.run.id, fresh, force=True)

    def _worded(self, outcome: Outcome) -> Outcome:
        outcome = replace(outcome, parts=layout.by_weight(outcome.parts))
        return self._words.outcome(outcome) if self._words else outcome

    def _key(self, name: str) -> str:
        return f"{slug(self._name)[:190]}-{name}"

    def _newest(self, name: str) -> Artifact | None:
        wanted = ArtifactFilter(key=ArtifactFilterKey(any_=[self._key(name)]))
        found = self._client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.CREATED_DESC, limit=1)
        return found[0] if found else None

    def _put(self, name: str, kind: str, description: str, data: str | float) -> None:
        if not self._answering:
            return
        try:
            earlier = None if name in self._artifacts else self._newest(name)
            if earlier and earlier.flow_run_id == self.run.id:  # of an attempt that was retried or killed
                self._artifacts[name] = earlier.id
            if name in self._artifacts:
                update = ArtifactUpdate(data=data, description=description)
                self._client.update_artifact(self._artifacts[name], update)
            else:
                new = ArtifactCreate(
                    key=self._key(name),
                    type=kind,
                    data=data,
                    description=description,
                    flow_run_id=self.run.id,
                )
                self._artifacts[name] = self._client.create_artifact(new).id
        except SERVER_FAULTS as error:
            self._answering = not isinstance(error, httpx.TransportError)  # each further try would wait long
            self._say(f"Prefect did not take the run's {name}: {error}")


def _description(heading: str, outcome: Outcome) -> str:
    first = outcome.summary.partition("\n")[0].removeprefix(f"{heading}: ")
    return escaped(f"{heading}: {first}"[:300])


def _link(report: Path) -> str:
    """A browser sends no password with a link, so the report's address is one that cannot be guessed."""
    with suppress(KeyError, OSError):
        served = Path(os.environ[SERVED_REPORTS], f"{secrets.token_hex(16)}.html")
        served.parent.mkdir(mode=0o700, exist_ok=True)
        served.symlink_to(report)
        return f"[Open the report](/reports/{served.name})"
    return escaped(f"The report is {report} on {os.uname().nodename}.")
