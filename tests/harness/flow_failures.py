"""Notices a Prefect run that fails after its work is done.

A command's exit status tells only what happened to the cluster, so it hides a fault in a report or a summary.
"""

import traceback

from prefect import Flow
from prefect.exceptions import CancelledRun

from etcdlift.base import LiftError


class FlowFailures:
    def __init__(self, patch):
        self._error = None
        call = Flow.__call__

        def watched(flow, *args, **kwargs):
            try:
                result = call(flow, *args, **kwargs)
            except Exception as error:
                self._error = error
                raise
            self._error = None  # it has dealt with any failure of a flow inside it
            return result

        patch.setattr(Flow, "__call__", watched)

    def forget(self):
        self._error = None

    def require_none_hidden(self, status):
        """Fails unless the last run succeeded, or failed for a reason that the command has told."""
        told = status != 0 and isinstance(self._error, LiftError | CancelledRun)
        if self._error and not told:
            cause = "".join(traceback.format_exception(self._error))
            raise AssertionError(f"exit status {status} hides that the Prefect run failed:\n{cause}")
