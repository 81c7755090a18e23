"""A real kube-apiserver as a listed client. Its ledger has the objects that it has acknowledged."""

import http.client
import time

from etcdlift.lab.binaries import conda_prefix
from etcdlift.lab.host import wait_for
from tests.harness.applications import add_client, free_port, request
from tests.soak.clients import SECRET, Write, Writer
from tests.soak.wire import NoAnswer

_PROGRAM = "kubernetes==1.9.8"  # it speaks both APIs
_MAPS = "/api/v1/namespaces/default/configmaps"
_LAST_OWN_OBJECTS = ("/api/v1/namespaces/kube-public", "/api/v1/namespaces/default/services/kubernetes")


class Holding(str):
    """Equals any stored object that holds this text, be it JSON or protobuf."""

    __hash__ = str.__hash__

    def __eq__(self, stored):
        return isinstance(stored, str) and self in stored

    def __ne__(self, stored):
        return not self == stored


class ApiServer(Writer):
    """Creates, changes and deletes config maps through the API server."""

    def __init__(self, lab, wire, api):
        super().__init__(wire, "kube-apiserver", 1, api)
        self.prefix = "/registry"
        self.config = lab.folder / "apiserver"
        self._port = free_port()
        self.config.write_text(f'KUBE_API_ARGS="{" ".join(self._flags(lab))}"\n')
        program = conda_prefix(_PROGRAM) / "bin/kube-apiserver"
        add_client(lab, self.name, f". {self.config}\nexec {program} $KUBE_API_ARGS", self.config)
        for path in _LAST_OWN_OBJECTS:
            wait_for(lambda path=path: self._has(path), f"kube-apiserver to make {path}", 180, pause=0.2)

    def _flags(self, lab):
        flags = {
            "etcd-servers": ",".join(host.client_url for host in lab.hosts),
            **{f"etcd-{use}file": path for use, path in (lab.tls or {}).items()},
            "storage-backend": f"etcd{self.api}",
            "insecure-bind-address": "127.0.0.1",
            "insecure-port": self._port,
            "bind-address": "127.0.0.1",
            "secure-port": free_port(),
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "cert-dir": lab.folder / "certs",
            "service-cluster-ip-range": "192.0.2.0/24",
        }
        return [f"--{name}={value}" for name, value in flags.items()]

    def _has(self, path):
        try:
            return self._ask("GET", path)
        except NoAnswer:
            return False

    def _ask(self, method, path, body=None):
        try:
            status, answer = request(self._port, method, path, body, timeout=10)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NoAnswer(f"kube-apiserver: {error}") from None
        if status not in (200, 201):
            raise NoAnswer(f"kube-apiserver: {status} {answer.get('reason')}")
        return answer

    def act(self, url):
        """Each object gets three writes. For every second object, the last of them deletes it."""
        self._ask("GET", "/api/v1/namespaces/default")  # so no key is given up during an outage
        self.api = 3 if "--storage-backend=etcd3" in self.config.read_text() else 2
        number = next(self._numbers)
        began = time.time()
        name = f"item-{number // 3}"
        key = f"/registry/configmaps/default/{name}"
        value = Holding(f"{SECRET}-{number};")
        body = {"metadata": {"name": name}, "data": {"note": value}}
        earlier = self.ledger.pop(key, None)
        if not earlier:
            self._ask("POST", _MAPS, body)
        elif number % 6 == 5:
            self._ask("DELETE", f"{_MAPS}/{name}")
            value = None
        else:
            self._ask("PUT", f"{_MAPS}/{name}", body)
        self.ledger[key] = Write(value, time.time(), None, self.api, earlier.first_sent if earlier else began)
        self.last = began
