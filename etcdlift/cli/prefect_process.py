"""The process of etcdlift's own Prefect server.

Its settings come as a line of JSON on stdin, and it ends when that pipe closes.
"""

import asyncio
import fcntl
import gc
import json
import os
import random
import re
import socket
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from etcdlift.base import SERVED_REPORTS
from etcdlift.cli.form_check import checking_forms

_BUSY = 503
_NOT_FOUND = 404
_TRIES = 50
_PAGE_HEADERS = {"Content-Security-Policy": "sandbox", "Cache-Control": "no-store"}


def retrying(app: ASGIApp) -> ASGIApp:
    """Returns an app that repeats a request which Prefect turned down because its SQLite file was busy.

    Prefect's Python client would do so itself, but in the UI a click on Resume would be lost.
    """

    async def attempt(scope: Scope, receive: Receive, send: Send, received: list[Message]) -> bool:
        replay = received.copy()
        busy = False

        async def receive_again() -> Message:
            if replay:
                return replay.pop(0)
            received.append(await receive())
            return received[-1]

        async def answer(message: Message) -> None:
            nonlocal busy
            busy = busy or (message.get("status") == _BUSY and scope["tries_left"] > 0)
            if not busy:
                await send(message)

        try:
            await app(scope, receive_again, answer)
        except Exception:  # Starlette answers first, and then raises the cause
            if not busy:
                raise
        return not busy

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        received: list[Message] = []
        for tries_left in reversed(range(_TRIES)):
            if await attempt({**scope, "tries_left": tries_left}, receive, send, received):
                return
            await asyncio.sleep(random.uniform(0, 0.2))

    return serve


def with_reports(app: ASGIApp, folder: Path) -> ASGIApp:
    """Returns an app that also shows the reports in that folder, under /reports."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        report = re.fullmatch(r"/reports/([0-9a-f]{32}\.html)", scope.get("path", ""))
        if not report or scope.get("method") != "GET":
            await app(scope, receive, send)
            return
        response: Response = PlainTextResponse("That report is gone.", _NOT_FOUND)
        if (folder / report[1]).is_file():
            response = FileResponse(folder / report[1], headers=_PAGE_HEADERS)
        await response(scope, receive, send)

    return serve


def _follow_parent(settings_lines: "SimpleQueue[bytes]") -> None:
    for line in sys.stdin.buffer:
        settings_lines.put(line)
    os._exit(0)


def _serve(listener: int, ui: bool) -> None:
    settings_lines: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_follow_parent, args=[settings_lines], daemon=True).start()
    gc.disable()  # the start makes millions of objects, and hardly any garbage
    import uvicorn
    from prefect.settings import get_current_settings

    from etcdlift import prefect_private

    make_app = prefect_private.load_server()  # it takes seconds, so it comes before the wait
    os.environ.update(json.loads(settings_lines.get()))
    prefect_private.reload_settings()
    start_lock = (Path(get_current_settings().home) / "etcdlift-start.lock").open("w")
    fcntl.flock(start_lock, fcntl.LOCK_EX)  # two servers that migrate one database at once both fail

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            start_lock.close()
            gc.freeze()
            gc.enable()
            print("ready", flush=True)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            await super().main_loop()

    with prefect_private.settings_without_secrets():
        app = with_reports(checking_forms(retrying(make_app(ui))), Path(os.environ[SERVED_REPORTS]))
        config = uvicorn.Config(app, log_level="error")
        Server(config).run([socket.socket(fileno=listener)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "ui")
