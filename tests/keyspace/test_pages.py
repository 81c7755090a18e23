"""etcd limits a page by its keys. A scan must also keep its bytes in bounds."""

import pytest

from etcdlift.etcd.v3 import rpc
from tests.harness.engine import open_run


@pytest.mark.slow
def test_large_values_are_read_in_small_pages(make_lab, monkeypatch):
    lab = make_lab(members=1, tls=False, keys=0)
    with open_run(lab.cluster_file) as run:
        v3 = run.members[0].api.v3
        keys = [b"/%04d" % number for number in range(400)]
        list(v3.pipeline("Put", (rpc.PutRequest(key=key, value=b"x" * 150_000) for key in keys), 8))
        sizes = []
        pipeline = v3.pipeline

        def measured(*args):
            for reply in pipeline(*args):
                sizes.append(reply.ByteSize())
                yield reply

        monkeypatch.setattr(v3, "pipeline", measured)
        assert [kv.key for kv in v3.scan(b"/", b"0", 0)] == keys
    assert max(sizes) < 17 << 20
