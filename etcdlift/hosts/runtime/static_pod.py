"""Static pods. One stops when its manifest leaves the kubelet's folder, and starts when that returns."""

import posixpath
import re
import time
from collections.abc import Mapping
from shlex import quote

from etcdlift.base import BadFile, LiftError, Refused, lazy
from etcdlift.hosts import Host, files
from etcdlift.hosts.runtime import kubelet
from etcdlift.hosts.runtime.engines import Engine, Instance
from etcdlift.hosts.runtime.interface import Runtime, ServiceFacts
from etcdlift.hosts.runtime.processes import etcd_under
from etcdlift.spec.formats.pod import Pod, read_pod
from etcdlift.spec.hosts import EtcdHost

ETCD_PODS = ("etcd", "master-etcd")  # kubeadm's and OpenShift's
_LIMIT = 180  # seconds for the kubelet to act; it reads its folder at least every 20
_UNDER_WAY = 5  # seconds in which it may still make a container that it had decided on
_POLL = 0.2
_STATIC_UID = re.compile("[0-9a-f]{32}")  # one that an API server gives has dashes
_STOP = """test -e "$live" || exit 0
if test "$next" = "$live"; then make_room; mv -- "$live" "$side"; else mv -f -- "$live" "${base%.*}.last"; fi
rm -f -- "$base"; sync -- "$folder.etcdlift" "$folder"; echo moved"""
# By way of a hidden name, which the kubelet ignores, in case the two folders are on different disks.
_START = """test ! -e "$live" || exit 0
new=$folder/.${live##*/}.etcdlift-new; rm -f -- "$new"
ln -- "$side" "$new" 2>/dev/null || { cp -a -- "$side" "$new"; sync -- "$new"; }
mv -- "$new" "$live"; sync -- "$folder"; rm -f -- "$side" "$base" """


class StaticPod(Runtime):
    manifest: str

    def __init__(
        self, host: Host, name: str, found: kubelet.Kubelet, manifest: str, pods: Mapping[str, Pod]
    ) -> None:
        """`pods` are all of the host's static pods, by manifest."""
        super().__init__(host, name)
        self.manifest = manifest
        self._pod = pods[manifest]
        self._longer = tuple(f"{o.name}-" for o in pods.values() if o.name.startswith(f"{self._pod.name}-"))
        self._kubelet = found
        self._stopped: Instance | None = None  # the container that the last `stop` ended

    @lazy
    def engine(self) -> Engine:
        return self._kubelet.engine(self.host)

    def _move(self, script: str, what: str) -> str:
        opening = self._kubelet.script(posixpath.basename(self.manifest))
        return self.host.change(f"set -e; {opening}{script}", what).text

    def _instances(self) -> list[Instance]:
        """Returns the pod's containers, oldest first. The kubelet adds the node's name to the pod's."""

        def is_of_pod(labels: Mapping[str, str]) -> bool:
            name, uid = (labels.get(f"io.kubernetes.pod.{part}", "") for part in ("name", "uid"))
            is_static = uid == self._pod.uid or bool(_STATIC_UID.fullmatch(uid))
            return is_static and name.startswith(f"{self._pod.name}-") and not name.startswith(self._longer)

        found = self.engine.in_namespace(self._pod.namespace, self._pod.name)
        return sorted((each for each in found if is_of_pod(each.labels)), key=lambda each: each.created)

    def _main(self) -> list[Instance]:
        name = self._pod.container.name
        return [each for each in self._instances() if each.labels.get("io.kubernetes.container.name") == name]

    def _running(self) -> Instance | None:
        return next((each for each in reversed(self._main()) if each.pid), None)

    def exists(self) -> bool:
        return True

    def runs_or_restarts(self) -> bool:
        return files.exists(self.host, self.manifest)

    def is_running(self) -> bool:
        return self.runs_or_restarts() and bool(self._running())

    def pid(self) -> int | None:
        return running.pid if (running := self._running()) else None

    def mounts(self) -> Mapping[str, str]:
        return self._pod.container.volumes

    def require_manageable(self) -> None:
        if not kubelet.is_running(self.host):
            what = f"{self.name} is a static pod, and no kubelet runs that could stop and start it"
            raise Refused(what, host=self.host.name, advice="start the kubelet")
        folder = posixpath.dirname(self.manifest)
        side = quote(f"{folder}.etcdlift")
        parent = quote(posixpath.dirname(folder))
        script = f"test -w {quote(folder)} && {{ test -w {side} || test -w {parent}; }}"
        if not self.host.run(script, f"look at {folder}", check=False).ok:
            what = f"a manifest cannot be moved from {folder} to {folder}.etcdlift"
            raise Refused(what, host=self.host.name, advice="make both folders, and let them be written")
        self._instances()

    def start(self) -> None:
        """Returns once the kubelet has made the container, so that one that does not run has failed."""
        has_edit = kubelet.next_version(self.host, self.manifest) != self.manifest
        if has_edit and self.runs_or_restarts() and not self._running():
            self.stop()  # or the kubelet would go on trying the old manifest
        if not self.runs_or_restarts():
            self._wait_for_end(0)  # a killed run may have left it ending
            self._let_kubelet_tidy_up()
        before = {each.id for each in self._main()}
        self._move(_START, f"put {self.manifest} back")
        deadline = time.monotonic() + _LIMIT
        made_at = None
        while True:
            now = self._main()
            if not made_at and {each.id for each in now} - before:
                made_at = time.monotonic()
            if any(each.pid for each in now) or (made_at and time.monotonic() > made_at + _UNDER_WAY):
                return
            if time.monotonic() > deadline or not kubelet.is_running(self.host):
                raise LiftError(
                    f"{self.manifest} is in place, but the kubelet has not started {self.name}",
                    host=self.host.name,
                    advice="see that the kubelet runs, and what it logs: it may be unable to pull the image",
                )
            time.sleep(_POLL)

    def stop(self) -> None:
        running = self._running()
        self._stopped = running or self._stopped
        if self.runs_or_restarts():
            self.require_manageable()
        moved = self._move(_STOP, f"move {self.manifest} out")
        try:
            self._wait_for_end(_UNDER_WAY if moved and not running else 0)
        except _StillRuns:
            self._move(_START, f"put {self.manifest} back")
            raise

    def _let_kubelet_tidy_up(self) -> None:
        """Waits up to 4 s for the old pod's folder to go. The kubelet puts off an earlier start by 10 s."""
        if self._stopped:
            folder = quote(f"/var/lib/kubelet/pods/{self._stopped.labels['io.kubernetes.pod.uid']}/volumes")
            script = f"for _ in $(seq 40); do test -e {folder} || break; sleep 0.1; done"
            self.host.run(script, "await the kubelet")

    def _wait_for_end(self, quiet: float) -> None:
        """Waits until nothing of the pod has run for `quiet` seconds."""
        began = last_seen = time.monotonic()
        while (runs := any(each.pid for each in self._instances())) or time.monotonic() < last_seen + quiet:
            if runs:
                last_seen = time.monotonic()
            if last_seen > began + _LIMIT:
                raise _StillRuns(
                    f"the kubelet has not ended {self.name} within {_LIMIT} s of its manifest's removal",
                    host=self.host.name,
                    advice="see what the kubelet logs: after a restart it ends no pod until it has reached "
                    "an API server",
                )
            time.sleep(_POLL)

    def _log_script(self, lines: int) -> str:
        made = self._main()
        return self.engine.log_script(made[-1], lines) if made else "true"

    def kills_children(self) -> str | None:
        return "a static pod"

    def find_etcd(self, spec: EtcdHost) -> ServiceFacts:
        running = self._running()
        process = etcd_under(self.host, running.pid) if running and running.pid else None
        return ServiceFacts(
            self.name, process, pod=(self.manifest, self._pod), running=running, engine=self.engine
        )


class _StillRuns(LiftError):
    pass


def find_pod(host: Host, name: str | None) -> StaticPod | None:
    """Returns the pod with this name, or whose manifest has it. With no name, returns etcd's."""
    if not (found := kubelet.kubelet_on(host)):
        return None
    pods: dict[str, Pod] = {}
    for path, text in kubelet.manifests(host, found).items():
        try:
            if pod := read_pod(text, f"{host.name}:{path}"):
                pods[path] = pod
        except BadFile:
            if posixpath.basename(path) in (name, f"{name or 'etcd'}.yaml"):
                raise
    if name:
        fitting = [path for path, pod in pods.items() if name in (pod.name, posixpath.basename(path))]
    else:
        fitting = [path for path, pod in pods.items() if pod.name in ETCD_PODS]
        fitting = fitting or [path for path, pod in pods.items() if pod.etcd()]
    if not fitting:
        return None
    pod = pods[fitting[0]]
    twins = [path for path, each in pods.items() if (each.namespace, each.name) == (pod.namespace, pod.name)]
    if len(twins) > 1:
        raise Refused(
            f"{twins[0]} and {twins[1]} both define the pod {pod.name}, "
            "so the kubelet would run the other if one left",
            host=host.name,
            advice=f"move the copy out of {found.folder}, or out of {found.folder}.etcdlift",
        )
    if len(fitting) > 1:
        what = f"several static pods fit: {', '.join(fitting)}"
        raise Refused(what, host=host.name, advice="give the file name of the right one as its service")
    return StaticPod(host, name or pod.name, found, fitting[0], pods)
