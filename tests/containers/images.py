"""Images made from the lab's programs, as OCI archives. None has a shell unless it is asked for."""

import hashlib
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

from etcdlift.lab.binaries import etcd_folder
from tests.harness.releases import release

REGISTRY = "192.0.2.11:5000"  # on the first host
TEMPLATE = f"{REGISTRY}/etcd:v{{version}}"
_TYPE = "application/vnd.oci.image"


def etcd_image(version):
    return TEMPLATE.format(version=release(version))


def etcd_files(version):
    """As in upstream's images, with etcd behind an absolute link."""
    files = {f"usr/local/bin/{path.name}": path for path in etcd_folder(version).glob("etcd*")}
    real = f"usr/local/bin/etcd-{release(version)}"
    return files | {real: files["usr/local/bin/etcd"], "usr/local/bin/etcd": f"/{real}"}


def write_archive(path, name, files, entrypoint=None):
    """`files` has, by path in the image, a program or the target of a link. Libraries are added."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        for inner, source in (files | _libraries(files.values())).items():
            if isinstance(source, Path):
                tar.add(source, inner)
            else:
                link = tarfile.TarInfo(inner)
                link.type, link.linkname = tarfile.SYMTYPE, source
                tar.addfile(link)
    with tarfile.open(path, "w") as archive:

        def add(inner, content):
            entry = tarfile.TarInfo(inner)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))

        def blob(kind, content):
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            digest = hashlib.sha256(content).hexdigest()
            add(f"blobs/sha256/{digest}", content)
            return {"mediaType": f"{_TYPE}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

        layers = [blob("layer.v1.tar", layer.getvalue())]
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Entrypoint": entrypoint},
            "rootfs": {"type": "layers", "diff_ids": [layers[0]["digest"]]},
        }
        manifest = {"schemaVersion": 2, "mediaType": f"{_TYPE}.manifest.v1+json", "layers": layers}
        entry = blob("manifest.v1+json", manifest | {"config": blob("config.v1+json", config)})
        entry["annotations"] = {"io.containerd.image.name": name}
        add("index.json", json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode())
        add("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')


def _libraries(sources):
    programs = [source for source in sources if isinstance(source, Path)]
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {path[1:]: Path(path) for path in re.findall(r"(/\S+) \(0x", listed)}
