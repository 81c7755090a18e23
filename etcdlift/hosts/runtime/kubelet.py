"""A host's kubelet, and the manifests in its folder.

The kubelet acts on a manifest as soon as it changes, and runs any copy that it finds. So a stopped pod's
manifest, an edit that awaits the next start and all old versions lie in a side folder, FOLDER.etcdlift.
"""

import posixpath
from contextlib import suppress
from dataclasses import dataclass
from shlex import quote
from weakref import WeakKeyDictionary

from etcdlift.base import LiftError, Refused
from etcdlift.hosts import Host
from etcdlift.hosts.files import Answer, read_files
from etcdlift.hosts.runtime.engines import Containerd, Docker, Engine
from etcdlift.spec.formats.spelling import from_arguments
from etcdlift.spec.formats.yaml_text import read_yaml

_USUAL_FOLDERS = ("/etc/kubernetes/manifests", "/etc/origin/node/pods")
_USUAL_CONFIG = "/var/lib/kubelet/config.yaml"
_FIND = """pid=
for p in $(grep -lsxE 'kubelet|hyperkube|openshift' /proc/[0-9]*/comm | cut -d/ -f3); do
  tr '\\0' ' ' < /proc/$p/cmdline | grep -qE '^[^ ]*(kubelet|hyperkube kubelet|openshift start node) ' &&
    pid=$p && break
done 2>/dev/null
"""
_LOOK = f"""{_FIND}test -z "$pid" || emit cmdline < /proc/$pid/cmdline
for folder in {" ".join(_USUAL_FOLDERS)}; do test ! -d $folder || echo $folder; done | emit usual
test ! -r {_USUAL_CONFIG} || echo {_USUAL_CONFIG} | emit config
test ! -S /var/run/docker.sock || echo y | emit docker
"""
# Sets $next to the file that the next start will use. One in the side folder counts only while the kubelet's
# own is missing or as it was, since kubeadm or the operator may have written that meanwhile.
_LOCATE = """locate() {
  live=$folder/$1; side=$folder.etcdlift/$1; base=$folder.etcdlift/.$1.replaces; next=$live
  if test -e "$side" && { ! test -e "$live" || test "$(sha256sum < "$live")" = "$(cat "$base")"; } 2>/dev/null
  then next=$side; fi
}
make_room() {
  mkdir -p -m 700 -- "$folder.etcdlift"; rm -f -- "$base"
  test ! -e "$side" || mv -f -- "$side" "${base%.*}.superseded"
}
"""
_known: WeakKeyDictionary[Host, "Kubelet | None"] = WeakKeyDictionary()


@dataclass(frozen=True)
class Kubelet:
    folder: str
    endpoint: str  # of its container engine; empty for docker

    def engine(self, host: Host) -> Engine:
        if not self.endpoint or "docker" in self.endpoint:
            return Docker(host, ["docker"])
        if "containerd" in self.endpoint:
            return Containerd(host, self.endpoint.removeprefix("unix://"))
        raise Refused(
            f"its kubelet uses {self.endpoint}, and etcdlift knows static pods only on containerd and docker",
            host=host.name,
            advice="run etcd under systemd, for example with podman; for a client, give `service_manager` "
            "commands that stop and start its pod",
        )

    def script(self, name: str | None = None) -> str:
        """Returns the start of a script on manifests, with $live, $side and $next set for the file `name`."""
        return f"folder={quote(self.folder)}\n{_LOCATE}" + (f"locate {quote(name)}\n" if name else "")


def kubelet_on(host: Host) -> Kubelet | None:
    """Returns None if the host has no folder of static pods, or the cluster file names another manager."""
    if host not in _known:
        _known[host] = _find(host) if host.spec.service_manager.kind == "systemd" else None
    return _known[host]


def is_running(host: Host) -> bool:
    """Returns whether a kubelet runs on the host."""
    return host.run(f'{_FIND}test -n "$pid"', "look for the kubelet", check=False).ok


def _find(host: Host) -> Kubelet | None:
    answer = Answer(host, _LOOK, "look for a kubelet")
    flags = from_arguments(answer["cmdline"].split("\0")[1:])
    path = flags.get("config") if answer["cmdline"] else answer["config"]
    config: dict[str, object] = {}
    with suppress(LiftError):  # then its usual folder is the best guide, and a pod's container is the proof
        text = read_files(host, [path]).get(path, "") if path else ""
        if isinstance(document := read_yaml(text, f"{host.name}:{path}"), dict):
            config = document
    folder = flags.get("pod-manifest-path") or config.get("staticPodPath") or answer["usual"].split("\n")[0]
    endpoint = flags.get("container-runtime-endpoint") or config.get("containerRuntimeEndpoint")
    usual = "" if answer["docker"] else "/run/containerd/containerd.sock"
    return Kubelet(posixpath.normpath(str(folder)), str(endpoint or usual)) if folder else None


def manifests(host: Host, kubelet: Kubelet) -> dict[str, str]:
    """Returns what each pod's next start will use, by its manifest's path in the kubelet's folder."""
    script = f"""{kubelet.script()}for path in "$folder"/* "$folder.etcdlift"/*; do
  test -f "$path" && test -r "$path" && test "$(stat -Lc %s -- "$path")" -lt 262144 || continue
  locate "${{path##*/}}"; test "$path" = "$next" && grep -qI Pod "$path" || continue
  say path "$live"; emit file < "$path"
done"""
    return Answer(host, script, "read the static pods").files


def _kubelet_with(host: Host, path: str) -> Kubelet | None:
    kubelet = kubelet_on(host)
    return kubelet if kubelet and posixpath.dirname(path) == kubelet.folder else None


def place_for_copies(host: Host, path: str) -> str:
    """Returns the path beside which old versions of this file may lie."""
    kubelet = _kubelet_with(host, path)
    return f"{kubelet.folder}.etcdlift/{posixpath.basename(path)}" if kubelet else path


def next_version(host: Host, path: str) -> str:
    """Returns where the content of a config lies that the next start will use."""
    if not (kubelet := _kubelet_with(host, path)):
        return path
    return host.run(f'{kubelet.script(posixpath.basename(path))}echo "$next"', f"look for {path}").text


def open_for_edit(host: Host, path: str) -> str:
    """Returns the file to write, so that a change takes effect at the next start and no sooner."""
    if not (kubelet := _kubelet_with(host, path)):
        return path
    script = f"""set -e; {kubelet.script(posixpath.basename(path))}if test "$next" = "$live"; then
  make_room
  if test -e "$live"; then
    cp -aL -- "$live" "$base.new"; sha256sum < "$base.new" > "$base"; sync -- "$base" "$base.new"
    mv -- "$base.new" "$side"
  fi
fi"""
    host.change(script, f"prepare an edit of {path}")
    return place_for_copies(host, path)
