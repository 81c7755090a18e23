"""Services that are started and stopped by the operator's own shell commands."""

from shlex import quote

from etcdlift.base import LiftError
from etcdlift.hosts.host import Result
from etcdlift.hosts.runtime.interface import Runtime, ServiceFacts, without_secrets
from etcdlift.hosts.runtime.processes import etcd_running
from etcdlift.spec.formats.client_log import masked
from etcdlift.spec.hosts import EtcdHost


class Commands(Runtime):
    def _command(self, verb: str) -> str:
        template: str = getattr(self.host.spec.service_manager, verb) or "true"
        return template.replace("{service}", quote(self.name))

    def exists(self) -> bool:
        return True

    def is_running(self) -> bool:
        result = self.host.run(self._command("status"), f"run the status command of {self.name}", check=False)
        if result.status not in (0, 1, 3):
            raise self._unknown(result)
        return result.ok

    def find_etcd(self, spec: EtcdHost) -> ServiceFacts:
        # While the service is stopped, an etcd that runs the same program is another one.
        return ServiceFacts(self.name, etcd_running(self.host, spec) if self.is_running() else None)

    def start(self) -> None:
        if self.is_running():
            return
        # Output goes through a file: a daemon that kept the channel open would hang this call.
        command = f"setsid sh -c {quote(self._command('start'))} </dev/null"
        script = f'log=$(mktemp); {command} >"$log" 2>&1; s=$?; tail "$log" >&2; rm -f "$log"; exit $s'
        self._carry_out(script, "start")

    def stop(self) -> None:
        if self.is_running():
            self._carry_out(self._command("stop"), "stop")

    def _carry_out(self, script: str, verb: str) -> None:
        result = self.host.change(script, f"{verb} {self.name}", check=False)
        if not result.ok:
            raise LiftError(f"could not {verb} {self.name}: {masked_failure(result)}", host=self.host.name)

    def _log_script(self, lines: int) -> str:
        return f"({self._command('logs')}\n) 2>&1 | tail -n {lines}"


def masked_failure(result: Result) -> str:
    """Returns what an operator's failed command printed. That may be a service's log, so it is masked."""
    return masked(without_secrets(result.stderr))[-2000:] or f"exit status {result.status}"
