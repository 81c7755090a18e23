"""A command's Prefect server: the configured one, else that of a running `serve`, else its own.

Prefect's own temporary server outlives a killed run, gives up on a slow start, and admits every local user.
This one asks for a password, and ends when the pipe from its parent closes.
"""

import fcntl
import json
import os
import secrets
import socket
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from etcdlift.base import SERVED_REPORTS, Refused
from etcdlift.errors import WHEN_REPAIRED

_PROCESS = "etcdlift.cli.prefect_process"
_UI_PORT = 4200
_REPORTS = "etcdlift-reports"
_ADVICE = "point PREFECT_HOME at a folder that you can write to, or PREFECT_API_URL at a server"


@contextmanager
def prefect_api(
    *, ui: bool = False, while_starting: Callable[[], object] = lambda: None
) -> Iterator[Path | None]:
    """Yields the file that holds the server's password, if the server is etcdlift's.

    `while_starting` is called while that server starts, if one has to.
    """
    with ExitStack() as stack:
        # Before Prefect is imported here, since each of the two takes seconds over that.
        server = None if os.environ.get("PREFECT_API_URL") else stack.enter_context(_Server(ui))
        from prefect.settings import get_current_settings

        from etcdlift import prefect_private

        if not ui:
            prefect_private.keep_logs_off_the_terminal()
        settings = get_current_settings()
        if settings.api.url or not server:
            stack.close()
            _require_answer(str(settings.api.url))
            stack.callback(prefect_private.flush)
            yield None
            return
        home = Path(settings.home)
        password_file = home / "etcdlift-password"
        address_file = home / "etcdlift-address"
        try:
            _make_private(home)
            password = _password(password_file)
            if url := _announced(address_file):
                stack.close()
            else:
                url = server.start(home, password, while_starting)
                if ui:
                    stack.enter_context(_announcing(address_file, url))
        except OSError as error:
            raise Refused(f"could not start a Prefect server: {error}", advice=_ADVICE) from None
        stack.enter_context(_pointing_at(url, password, home))
        yield password_file


def _require_answer(url: str) -> None:
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError) as error:
        cause = str(error).partition("\n")[0] or "it does not answer"
        raise Refused(
            f"the Prefect server at {url} cannot be used: {cause}",
            state="nothing was changed",
            advice="check PREFECT_API_URL and its credentials, or set it empty to run without that server",
        ) from None


def require_password(url: str) -> None:
    """Raises Refused if the server answers a request that carries no credentials."""
    import httpx

    address = httpx.URL(f"{url.rstrip('/')}/admin/version").copy_with(username="", password="")
    try:
        # Nothing secret is sent or believed, so the server's certificate does not matter.
        answer = httpx.get(address, verify=False, follow_redirects=False, timeout=60)
    except httpx.TimeoutException:
        raise Refused(f"the Prefect server at {address} does not answer", advice=WHEN_REPAIRED) from None
    except httpx.TransportError:  # it has just answered Prefect's client, so it demands a client certificate
        return
    if answer.is_success:
        raise Refused(
            f"the Prefect server at {address.host} asks for no password, "
            "so whoever can reach it could read the secret blocks and start a restore",
            state="nothing was changed",
            advice="start it with PREFECT_SERVER_API_AUTH_STRING=USER:PASSWORD, "
            "and set PREFECT_API_AUTH_STRING to the same here; "
            "or set PREFECT_API_URL empty, and etcdlift starts a server of its own",
        )


def _make_private(home: Path) -> None:
    """Closes Prefect's folder to other users. Its database holds the secret blocks, and their key too."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = home.stat()
    if found.st_uid != os.geteuid() or found.st_mode & stat.S_ISVTX:
        raise Refused(
            f"Prefect's folder {home} is another user's, or shared, and its database holds the secret blocks",
            advice="point PREFECT_HOME at a folder of your own",
        )
    if found.st_mode & 0o077:
        home.chmod(0o700)


def _password(path: Path) -> str:
    """Returns the server's password. It is made once, so that a browser stays logged in."""
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if not (password := file.read().strip()):
            password = f"etcdlift:{secrets.token_hex(16)}"
            print(password, file=file)
        return password


def _announced(path: Path) -> str | None:
    """Returns the address of a running `serve`, which holds the file. Later, anyone may take that port."""
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().strip()
    return None


@contextmanager
def _announcing(path: Path, url: str) -> Iterator[None]:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(url, file=file, flush=True)
        os.replace(file.name, path)
        yield


class _Server(subprocess.Popen[bytes]):
    """The server's process. It loads Prefect, and touches nothing until `start`."""

    def __init__(self, ui: bool) -> None:
        with _listen(_UI_PORT if ui else 0) as listener:
            self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            super().__init__(
                [sys.executable, "-P", "-m", _PROCESS, str(listener.fileno()), "ui" if ui else "api"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C is for the run, which still needs its server
                umask=0o077,  # for a database that is set to lie outside Prefect's folder
            )

    def start(self, home: Path, password: str, while_starting: Callable[[], object]) -> str:
        """Returns its address once it answers."""
        assert self.stdin and self.stdout
        defaults = {
            "PREFECT_SERVER_UI_API_URL": "/api",  # so that the UI also works through a tunnel
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "etcdlift-ui"),  # site-packages may be read-only
        }
        settings = {name: os.environ.get(name, value) for name, value in defaults.items()}
        settings[SERVED_REPORTS] = str(home / _REPORTS)
        order = json.dumps(settings | {"PREFECT_SERVER_API_AUTH_STRING": password})
        with suppress(BrokenPipeError):  # its output says why
            os.write(self.stdin.fileno(), f"{order}\n".encode())
        while_starting()
        said = []
        for line in self.stdout:
            if line == b"ready\n":
                return self._url
            said.append(line.decode(errors="replace"))
        raise Refused(f"could not start a Prefect server: {''.join(said[-3:]).strip()}", advice=_ADVICE)


def _listen(port: int) -> socket.socket:
    with suppress(OSError):
        return socket.create_server(("127.0.0.1", port))
    return socket.create_server(("127.0.0.1", 0))


@contextmanager
def _pointing_at(url: str, password: str, home: Path) -> Iterator[None]:
    """Makes Prefect use this server, through the environment, which served runs inherit."""
    from etcdlift import prefect_private

    direct = ",".join(filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1")))
    settings = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password, "no_proxy": direct}
    settings["PREFECT_CLIENT_MAX_RETRIES"] = "2"  # a server on loopback that is gone stays gone
    settings[SERVED_REPORTS] = str(home / _REPORTS)
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    prefect_private.reload_settings()
    try:
        yield
    finally:
        prefect_private.flush()
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
        prefect_private.reload_settings()
