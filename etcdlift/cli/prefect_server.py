"""A Prefect server for one command, where none is configured.

Prefect's own temporary server outlives a killed run, gives up on a slow start, and admits every local user.
This one asks for a password, and ends when the pipe from its parent closes.
"""

import fcntl
import logging
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etcdlift.errors import Refused


@contextmanager
def prefect_api() -> Iterator[None]:
    import prefect.context
    from prefect.settings import get_current_settings

    _keep_logs_off_the_terminal()
    if get_current_settings().api.url:
        yield
        return
    password = f"etcdlift:{secrets.token_hex(16)}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            env=os.environ | {"PREFECT_SERVER_API_AUTH_STRING": password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C is for the run, which still needs its server
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    ours = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password}
    with server:
        _await_ready(server)
        os.environ.update(ours)
        prefect.context.GLOBAL_SETTINGS_CONTEXT = prefect.context.root_settings_context()
        try:
            yield
        finally:
            _flush()
            for name in ours:
                del os.environ[name]
            prefect.context.GLOBAL_SETTINGS_CONTEXT = prefect.context.root_settings_context()


def _keep_logs_off_the_terminal() -> None:
    from prefect.logging.configuration import setup_logging
    from prefect.logging.handlers import PrefectConsoleHandler

    setup_logging()
    for logger in (logging.getLogger(), logging.getLogger("prefect")):
        for handler in logger.handlers:
            if isinstance(handler, PrefectConsoleHandler):
                handler.addFilter(lambda record: False)


def _await_ready(server: "subprocess.Popen[bytes]") -> None:
    assert server.stdout
    said = []
    for line in server.stdout:
        if line == b"ready\n":
            return
        said.append(line.decode(errors="replace"))
    raise Refused(
        f"could not start a Prefect server: {''.join(said[-3:]).strip()}",
        advice="point PREFECT_HOME at a folder that you can write to, or PREFECT_API_URL at a server",
    )


def _flush() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)


def _serve(listener: int) -> None:
    def end_with_parent() -> None:
        sys.stdin.buffer.read()
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    home = Path(get_current_settings().home)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    turn = (home / "etcdlift-start.lock").open("w")
    fcntl.flock(turn, fcntl.LOCK_EX)  # two servers that migrate one database at once both fail

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            turn.close()
            print("ready", flush=True)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            await super().main_loop()

    Server(uvicorn.Config(create_app(ephemeral=True), log_level="error")).run(
        [socket.socket(fileno=listener)]
    )


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
