"""The lab, with what only tests and benchmarks do to it: plain etcdctl, power cuts, the masters' writes."""

import dataclasses
import json
import os
import signal
import subprocess
from typing import NamedTuple

import etcdlift.lab
from etcdlift.base import LiftError
from etcdlift.lab.host import wait_for

_ETCDCTL_FLAGS = {
    2: "--no-sync --timeout=10s --total-timeout=30s",
    3: "--command-timeout=30s --dial-timeout=10s",
}
_ETCDCTL_TLS_FLAGS = {
    2: "--ca-file={ca} --cert-file={cert} --key-file={key}",
    3: "--cacert={ca} --cert={cert} --key={key}",
}


class Write(NamedTuple):
    """A write that etcd acknowledged to a stand-in master."""

    time: float
    api: int
    key: str
    value: str


class LabHost(etcdlift.lab.LabHost):
    def writes(self) -> list[Write]:
        whole_lines = self.write_log.read_text().split("\n")[:-1] if self.write_log.exists() else []
        return [Write(**json.loads(line)) for line in whole_lines]

    def power_off(self) -> None:
        """Kills every process of the host, sshd and open sessions included."""
        done = self.root / "run/powered-off"
        done.unlink(missing_ok=True)
        if self.send_signal(signal.SIGUSR1):
            wait_for(done.exists, f"{self.name} to power off")

    def power_on(self) -> None:
        self._supervise("start", "all", allowed=(0, 1, 7))  # a spare host's etcd has nothing to start


class Lab(etcdlift.lab.Lab):
    def __init__(self, *args) -> None:
        super().__init__(*args)
        for hosts in (self.all_hosts, self.hosts, self.spares):
            hosts[:] = [LabHost(*dataclasses.astuple(host)) for host in hosts]

    def writes(self) -> list[Write]:
        """Returns the writes that etcd has acknowledged to the stand-in masters, oldest first."""
        return sorted(write for host in self.hosts for write in host.writes())

    def etcdctl(
        self, *words: str, api: int = 3, host: LabHost | None = None, stdin: bytes = b"", check: bool = True
    ) -> str:
        """Runs plain etcdctl against one member, by default the first, and returns its output."""
        host = host or self.hosts[0]
        command = [str(self.folder / "bin/etcdctl"), f"--endpoints={host.client_url}"]
        command += _ETCDCTL_FLAGS[api].split()
        if self.tls:
            command += [flag.format(**self.tls) for flag in _ETCDCTL_TLS_FLAGS[api].split()]
        done = subprocess.run(
            [*command, *words], env={"ETCDCTL_API": str(api)}, input=stdin, capture_output=True
        )
        if check and done.returncode:
            raise LiftError(f"etcdctl {words[0]} failed: {os.fsdecode(done.stderr).strip()}", host=host.name)
        return done.stdout.decode(errors="surrogateescape")
