"""A stand-in for an OpenShift master. It writes steadily through the API that its config names, and logs
each write that etcd acknowledged. With `etcdConfig` in its config it also runs etcd, as a real master did.

It is run as a script, so that it starts without importing etcdlift: CONFIG LOG NAME RATE [ETCD FLAG...]
"""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from ruamel.yaml import YAML

_TIMEOUT = 3
Put = Callable[[str, str], None]
Tls = list[Path] | None  # CA, certificate and key


def connect_v2(address: str, tls: Tls) -> Put:
    """Returns a function that writes a key through the v2 API."""
    import http.client  # here, as grpc is below, so that a start pays for one API only
    import ssl

    connection = http.client.HTTPConnection(address, timeout=_TIMEOUT)
    if tls:
        context = ssl.create_default_context(cafile=tls[0])
        context.load_cert_chain(tls[1], tls[2])
        connection = http.client.HTTPSConnection(address, timeout=_TIMEOUT, context=context)

    def put(key: str, value: str) -> None:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        connection.request("PUT", f"/v2/keys{key}", urlencode({"value": value}).encode(), headers)
        reply = connection.getresponse()
        body = reply.read()
        if reply.status not in (200, 201):
            raise OSError(f"HTTP {reply.status} {body[:200]!r}")

    return put


def connect_v3(address: str, tls: Tls) -> Put:
    """Returns a function that writes a key through the v3 API."""
    import grpc

    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if tls:
        ca, cert, key = (path.read_bytes() for path in tls)
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(ca, key, cert), options)
    else:
        channel = grpc.insecure_channel(address, options)
    call: Any = channel.unary_unary("/etcdserverpb.KV/Put")

    def put(key: str, value: str) -> None:
        call(_protobuf_field(1, key) + _protobuf_field(2, value), timeout=_TIMEOUT)

    return put


def _protobuf_field(number: int, text: str) -> bytes:
    """Encodes a string field by hand, which spares each start the import of etcd's generated stubs."""
    data = text.encode()
    return bytes([number << 3 | 2, len(data) & 0x7F | 0x80, len(data) >> 7]) + data


def embedded_flags(config: dict[str, Any], folder: Path) -> list[str]:
    """Returns etcd's flags for the `etcdConfig` of a master."""
    scheme = "https" if config["servingInfo"].get("certFile") else "http"
    peer_url = f"{scheme}://{config['peerAddress']}"
    flags = {
        "name": "openshift.local",
        "data-dir": folder / config["storageDirectory"],
        "listen-client-urls": f"{scheme}://{config['servingInfo']['bindAddress']}",
        "advertise-client-urls": f"{scheme}://{config['address']}",
        "listen-peer-urls": f"{scheme}://{config['peerServingInfo']['bindAddress']}",
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": f"openshift.local={peer_url}",
    }
    for side, serving in (("", config["servingInfo"]), ("peer-", config["peerServingInfo"])):
        if scheme == "https":
            flags[f"{side}cert-file"] = folder / serving["certFile"]
            flags[f"{side}key-file"] = folder / serving["keyFile"]
            flags[f"{side}trusted-ca-file"] = folder / serving["clientCA"]
            flags[f"{side}client-cert-auth"] = "true"
    return [f"--{name}={value}" for name, value in flags.items()]


def write_steadily(config: dict[str, Any], folder: Path, log: int, name: str, rate: float) -> None:
    """Writes keys at that rate through the API that the config names, and logs each write."""
    arguments = config["kubernetesMasterConfig"].get("apiServerArguments") or {}
    api = 3 if arguments.get("storage-backend") == ["etcd3"] else 2
    client = config["etcdClientInfo"]
    prefix = config["etcdStorageConfig"]["kubernetesStoragePrefix"]
    print(f"{name} writes through v{api} to {', '.join(client['urls'])}", flush=True)
    while not rate:
        signal.pause()
    for url in itertools.cycle(map(urlsplit, client["urls"])):
        tls = [folder / client[file] for file in ("ca", "certFile", "keyFile") if url.scheme == "https"]
        try:
            put = (connect_v3 if api == 3 else connect_v2)(url.netloc, tls)
            while True:
                began = time.monotonic()
                item = f"{name}-{time.time_ns()}"
                key = f"/{prefix}/configmaps/stand-in/{item}"
                value = json.dumps({"kind": "ConfigMap", "apiVersion": "v1", "metadata": {"name": item}})
                put(key, value)
                record = {"time": time.time(), "api": api, "key": key, "value": value}
                os.write(log, json.dumps(record).encode() + b"\n")
                time.sleep(max(0, began + 1 / rate - time.monotonic()))
        except Exception as error:  # whatever went wrong, the answer is the next member
            print(f"{url.netloc}: {' '.join(str(error).split())[:300]}", flush=True)
            time.sleep(0.1)


def main(config_file: str, log_file: str, name: str, rate: str, *etcd: str) -> None:
    config = YAML(typ="safe").load(Path(config_file))
    folder = Path(config_file).absolute().parent
    embedded = None
    if config.get("etcdConfig"):
        embedded = subprocess.Popen([*etcd, *embedded_flags(config["etcdConfig"], folder)])

    def stop(*_: object) -> None:
        if embedded:
            with contextlib.suppress(OSError):
                embedded.terminate()
                embedded.wait()
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    log = os.open(log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    write_steadily(config, folder, log, name, float(rate))


if __name__ == "__main__":
    main(*sys.argv[1:])
