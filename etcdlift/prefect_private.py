"""All that etcdlift uses of Prefect beyond its public interface. `pyproject.toml` caps Prefect's version."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self

import prefect.context
from prefect import Flow
from prefect.client.schemas.objects import BlockDocument
from starlette.types import ASGIApp


def reload_settings() -> None:
    """Has Prefect read its settings from the environment again, for all threads."""
    prefect.context.GLOBAL_SETTINGS_CONTEXT = prefect.context.root_settings_context()


def load_server() -> Callable[[bool], ASGIApp]:
    """Imports Prefect's server. Returns a function that makes it, with or without its UI."""
    from prefect.server.api.server import create_app

    return lambda with_ui: create_app(ephemeral=not with_ui)


def keep_logs_off_the_terminal() -> None:
    from prefect.logging.configuration import ensure_logging_setup
    from prefect.logging.handlers import PrefectConsoleHandler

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


def run_context() -> dict[str, Any]:
    """Returns the present flow run's context, in a form that another process can take over."""
    context = prefect.context.serialize_context()
    del context["flow_run_context"]["flow"]  # which cannot be pickled
    return context


def within(context: dict[str, Any], flow: Flow[..., Any]) -> AbstractContextManager[None]:
    """Makes this process a part of the flow run whose `run_context` that is."""
    context["flow_run_context"]["flow"] = flow
    return prefect.context.hydrated_context(context)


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
