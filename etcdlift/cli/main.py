"""Parses the command line, runs one command, and turns its result or error into output and a status."""

import gc
import json
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from etcdlift.base import LiftError, Stopped
from etcdlift.cli.parser import build_parser
from etcdlift.concurrency import share_memory_between_threads

if TYPE_CHECKING:
    from etcdlift.report.result import Result


def run() -> NoReturn:
    """Runs the program. It skips Python's shutdown, where Prefect waits minutes for a server that is gone."""
    gc.set_threshold(20_000)  # collecting is a quarter of the time that importing Prefect takes
    share_memory_between_threads()
    status = main()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    if "prefect" in sys.modules:
        os._exit(status)
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command line, and returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words
    try:
        args = build_parser().parse_args(words)
        result: Result = pkgutil.resolve_name(f"etcdlift.cli.{args.handler}")(args)
    except KeyboardInterrupt:
        error = Stopped("interrupted", advice="run the same command again to go on")
        error.changed = True
        return _fail(error, as_json)
    except LiftError as error:
        return _fail(error, as_json)
    try:
        _show(result, as_json, args.verbose)
    except BrokenPipeError:  # as in `etcdlift plan ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0 if result.ok else result.failure_status


def _show(result: "Result", as_json: bool, verbose: bool) -> None:
    if as_json:
        print(json.dumps(result.to_json()), flush=True)
        return
    from etcdlift.report.terminal import open_console, show

    if result.stdout is not None:
        sys.stdout.buffer.write(result.stdout.encode())  # a file's content, whatever the locale
        sys.stdout.flush()
    show(open_console(stderr=result.stdout is not None), result.words, verbose=verbose)


def _fail(error: LiftError, as_json: bool) -> int:
    from etcdlift.report.terminal import open_console, say

    say(open_console(stderr=True), f"Error: {error}", "red")
    if as_json:
        fields = {"error": error.what, "host": error.host, "state": error.state, "next": error.advice}
        print(json.dumps({"ok": False, **fields, **error.details}), flush=True)
    return error.exit_status
