"""The process of etcdlift's own Prefect server.

Its settings come as a line of JSON on stdin, and it ends when that pipe closes.
"""

import asyncio
import fcntl
import gc
import json
import os
import random
import socket
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from etcdlift.base import SERVED_REPORTS
from etcdlift.cli.prefect_routes import widen_forms, with_our_routes

_BUSY = 503
_TRIES = 50


def retrying(app: ASGIApp) -> ASGIApp:
    """Returns an app that repeats a request which Prefect turned down because its SQLite file was busy.

    Prefect's Python client would do so itself, but in the UI a click on Resume would be lost.
    """

    async def attempt(scope: Scope, receive: Receive, send: Send, received: list[Message]) -> bool:
        replay, busy = received.copy(), False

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


def _follow_parent(settings_lines: "SimpleQueue[bytes]") -> None:
    for line in sys.stdin.buffer:
        settings_lines.put(line)
    os._exit(0)


def _serve(listener: int, ui: bool) -> None:
    settings_lines: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_follow_parent, args=[settings_lines], daemon=True).start()
    gc.disable()  # the start makes millions of objects, and hardly any garbage
    import prefect.context
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    os.environ.update(json.loads(settings_lines.get()))
    prefect.context.GLOBAL_SETTINGS_CONTEXT = prefect.context.root_settings_context()
    turn = (Path(get_current_settings().home) / "etcdlift-start.lock").open("w")
    fcntl.flock(turn, fcntl.LOCK_EX)  # two servers that migrate one database at once both fail

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            turn.close()
            gc.freeze()
            gc.enable()
            print("ready", flush=True)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            await super().main_loop()

    app = with_our_routes(retrying(create_app(ephemeral=not ui)), Path(os.environ[SERVED_REPORTS]))
    if ui:
        widen_forms(Path(os.environ["PREFECT_SERVER_UI_STATIC_DIRECTORY"]))
    config = uvicorn.Config(app, log_level="error")
    Server(config).run([socket.socket(fileno=listener)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "ui")
