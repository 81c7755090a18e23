"""All that etcdlift uses of Prefect beyond its public interface. `pyproject.toml` caps Prefect's version."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from typing import Any, Self

import prefect.context
from prefect.client.schemas.objects import BlockDocument, FlowRun
from prefect.settings import Settings
from prefect.settings.base import PrefectBaseSettings
from starlette.types import ASGIApp


def reload_settings() -> None:
    """Has Prefect read its settings from the environment again, for all threads."""
    prefect.context.GLOBAL_SETTINGS_CONTEXT = prefect.context.root_settings_context()


def load_server() -> Callable[[bool], ASGIApp]:
    """Imports Prefect's server. Returns a function that makes it, with or without its UI."""
    from prefect.server import api
    from prefect.server.api import server

    # FastAPI builds each group of routes when a request first gets as far as that group.
    used = (api.flows, api.flow_runs, api.task_runs, api.logs, api.artifacts, api.csrf_token, api.events)
    first = [*(module.router for module in used), api.admin.router]
    routers = sorted(server.API_ROUTERS, key=lambda router: router not in first)
    setattr(server, "API_ROUTERS", tuple(routers))  # noqa: B010
    return lambda with_ui: server.create_app(ephemeral=not with_ui)


@contextmanager
def settings_without_secrets() -> Iterator[None]:
    """Has Prefect leave the secrets out when it lists its settings, which is then six times as quick.

    It lists them for a cache's key and for its log format, and neither needs a secret.
    """
    quick = partialmethod(PrefectBaseSettings.to_environment_variables, include_secrets=False)
    setattr(Settings, "to_environment_variables", quick)  # noqa: B010
    try:
        yield
    finally:
        delattr(Settings, "to_environment_variables")


def keep_logs_off_the_terminal() -> None:
    from prefect.logging.configuration import ensure_logging_setup
    from prefect.logging.handlers import PrefectConsoleHandler

    with settings_without_secrets():
        ensure_logging_setup()
    for logger in (logging.getLogger(), logging.getLogger("prefect")):
        for handler in logger.handlers:
            if isinstance(handler, PrefectConsoleHandler):
                handler.addFilter(lambda record: False)


def flush() -> None:
    """Sends the logs and events that are still waiting."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)


def ignore_suspension() -> None:
    """Keeps a Pause in the UI from ending the present flow run at its next task, which is no safe point."""
    if context := prefect.context.FlowRunContext.get():
        vars(context.flow_run_suspension_request).update(raise_if_requested=lambda: None)


def cancel_only_if(is_due: Callable[[FlowRun], Awaitable[bool]]) -> None:
    """Has this process's runners ask before they call a run whose process they ended "Cancelled"."""
    from prefect.runner._state_proposer import StateProposer

    propose = StateProposer.propose_cancelled

    async def propose_if_due(proposer: StateProposer, run: FlowRun, *args: Any, **options: Any) -> bool:
        return await propose(proposer, run, *args, **options) if await is_due(run) else True

    StateProposer.propose_cancelled = propose_if_due  # type: ignore[method-assign, assignment]


class BlockHooks:
    """Lets a block look at its document as it is saved and loaded. List it before `Block` among the bases."""

    def before_saving(self, document: BlockDocument) -> None:
        """May change the document's data."""

    @classmethod
    def before_loading(cls, document: BlockDocument) -> None:
        """May change the document's data, or refuse it."""

    def _to_block_document(self, *args: Any, **options: Any) -> BlockDocument:
        document: BlockDocument = super()._to_block_document(*args, **options)  # type: ignore[misc]
        self.before_saving(document)
        return document

    @classmethod
    def _from_block_document(cls, block_document: BlockDocument) -> Self:
        cls.before_loading(block_document)
        block: Self = super()._from_block_document(block_document)  # type: ignore[misc]
        return block
