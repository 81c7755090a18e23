"""A local server with the layout of upstream's releases."""

import functools
import hashlib
import http.server
import tarfile
import threading
from contextlib import contextmanager


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def publish(root, release, programs):
    """Packs a folder of programs as that release, for both processors. Returns the x86-64 tarball."""
    folder = root / f"v{release}"
    folder.mkdir(parents=True)
    tarball = folder / f"etcd-v{release}-linux-amd64.tar.gz"
    with tarfile.open(tarball, "w:gz", compresslevel=1, dereference=True) as archive:
        for program in programs.glob("etcd*"):
            archive.add(program, f"etcd-v{release}-linux-amd64/{program.name}")
    other = folder / tarball.name.replace("amd64", "arm64")
    other.symlink_to(tarball)
    digest = hashlib.sha256(tarball.read_bytes()).hexdigest()
    (folder / "SHA256SUMS").write_text(
        f"{'0' * 64}  etcd-v{release}-darwin-amd64.zip\n{digest}  {tarball.name}\n{digest}  {other.name}\n"
    )
    return tarball


@contextmanager
def serving(root):
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
