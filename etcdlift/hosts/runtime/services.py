"""Chooses the runtime for a service: by the host's `service_manager.kind`, and by what is found there."""

from shlex import join

from etcdlift.base import Refused
from etcdlift.hosts import Host
from etcdlift.hosts.runtime import commands, supervisor, systemd
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.hosts.runtime.static_pod import ETCD_PODS, StaticPod, find_pod

RUNTIMES: dict[str, type[Runtime]] = {
    "systemd": systemd.Systemd,
    "supervisor": supervisor.Supervisor,
    "commands": commands.Commands,
}
# Prints each unit that exists, and whether it is in use. A package's leftover has failed, or is disabled.
_UNITS = """for unit in {names}; do
  case $(systemctl show -p LoadState "$unit" 2>/dev/null) in *=loaded) ;; *) continue;; esac
  case $(systemctl is-active "$unit")/$(systemctl is-enabled "$unit" 2>/dev/null) in
    active/*|inactive/enabled) echo "$unit in-use";; *) echo "$unit unused";;
  esac
done"""


def service_on(host: Host, name: str) -> Runtime:
    """Returns the static pod of that name, or else the service of the host's manager."""
    pod = find_pod(host, name)
    return pod if pod and _prevails(pod, (name,)) else RUNTIMES[host.spec.service_manager.kind](host, name)


def etcd_service(host: Host, name: str | None) -> Runtime:
    """Returns what runs etcd. With no `name`, a manager's `find_etcd` looks among the usual ones."""
    if name:
        return service_on(host, name)
    pod = find_pod(host, None)
    if pod and _prevails(pod, systemd.ETCD_UNITS, is_usual=pod.name in ETCD_PODS):
        return pod
    return RUNTIMES[host.spec.service_manager.kind](host, "etcd")


def _prevails(pod: StaticPod, units: tuple[str, ...], is_usual: bool = True) -> bool:
    """Returns whether the pod is meant, and not a unit. The answer must not change when either is stopped."""
    lines = pod.host.run(_UNITS.format(names=join(units)), "look for a unit").text.splitlines()
    found = dict(line.rsplit(" ", 1) for line in lines)
    if not is_usual:
        return not found
    used = [unit for unit, state in found.items() if state == "in-use"]
    if used and pod.runs_or_restarts():
        raise Refused(
            f"both the unit {used[0]} and the static pod {pod.manifest} are in use",
            host=pod.host.name,
            advice=f"disable the one that is left over, or name the right one as its service: "
            f"{used[0]}.service, or the manifest's file name",
        )
    return not used
