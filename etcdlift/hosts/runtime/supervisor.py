"""Services under supervisor."""

from shlex import quote

from etcdlift.base import LiftError, Refused
from etcdlift.hosts.runtime.interface import Runtime


class Supervisor(Runtime):
    _UP = ("RUNNING", "STARTING", "STOPPING")
    _DOWN = ("STOPPED", "EXITED", "FATAL", "BACKOFF")

    def _command(self, verb: str) -> str:
        return f"{self.host.spec.service_manager.supervisorctl} {verb} {quote(self.name)}"

    def _status(self) -> list[str]:
        """Returns words such as "RUNNING pid 123, uptime 0:00:05", or none if there is no such service."""
        result = self.host.run(self._command("status"), "ask supervisor", check=False)
        words = result.text.split()[1:]
        if "no such process" in result.text:
            return []
        if not words or words[0] not in self._UP + self._DOWN:
            raise self._unknown(result)
        return words

    def exists(self) -> bool:
        return bool(self._status())

    def _state(self) -> str:
        if words := self._status():
            return words[0]
        raise Refused(
            f"supervisor has no service {self.name}",
            host=self.host.name,
            advice="give the name that `supervisorctl status` shows, "
            "as `service` or under `services` in the cluster file",
        )

    def is_running(self) -> bool:
        return self._state() in self._UP

    def runs_or_restarts(self) -> bool:
        return self._state() in (*self._UP, "BACKOFF")

    def pid(self) -> int | None:
        words = self._status()
        return int(words[2].rstrip(",")) if words[:2] == ["RUNNING", "pid"] else None

    def start(self) -> None:
        self._ask("start", ": started", "(already started)")

    def stop(self) -> None:
        self._ask("stop", ": stopped", "(not running)")

    def _ask(self, verb: str, *successes: str) -> None:
        result = self.host.change(self._command(verb), f"{verb} {self.name}", check=False)
        if not any(word in result.text for word in successes):
            said = result.text or result.stderr
            raise LiftError(f"could not {verb} {self.name}: {said}", host=self.host.name)

    def _log_script(self, lines: int) -> str:
        tail = self._command(f"tail -{lines * 300}")
        return f"{{ {tail} stdout; {tail} stderr; }} | grep -v 'no log file' | tail -n {lines}"
