"""Writes to v3 at random, straight through gRPC: puts, deletes, transactions, leases and compactions."""

import random

import grpc
from pyetcd import etcdrpc as rpc

_KEYS = [
    *(f"/app/{folder}/{name}".encode() for folder in "abc" for name in range(6)),
    b"plain",
    b"\x01low",
    b"\xff\xfehigh",
    b"/long/" + b"k" * 3000,
]


class V3Writes:
    def __init__(self, lab, seed=0):
        self.random = random.Random(seed)
        self.leases = []
        address = f"127.0.0.1:{lab.hosts[0].client_port}"
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.kv = rpc.KVStub(channel)
        self.lessor = rpc.LeaseStub(channel)

    def put(self, key, value=b"x", lease=0):
        """Returns the revision."""
        return self.kv.Put(rpc.PutRequest(key=key, value=value, lease=lease)).header.revision

    def put_all(self, values):
        """Writes them in one transaction."""
        puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=k, value=v)) for k, v in values.items()]
        return self.kv.Txn(rpc.TxnRequest(success=puts)).header.revision

    def delete(self, key, end=b""):
        return self.kv.DeleteRange(rpc.DeleteRangeRequest(key=key, range_end=end)).header.revision

    def compact(self, revision):
        self.kv.Compact(rpc.CompactionRequest(revision=revision, physical=True))

    def write(self):
        """Makes one request, which may change nothing."""
        draw = self.random
        kind = draw.choices(["put", "delete", "range", "txn", "grant", "revoke"], [8, 3, 1, 4, 2, 1])[0]
        if kind == "put":
            self.kv.Put(self._put(draw.choice(_KEYS)))
        elif kind == "delete":
            self.delete(draw.choice(_KEYS))
        elif kind == "range":
            self.delete(*sorted(draw.sample(_KEYS, 2)))
        elif kind == "txn":
            self.kv.Txn(rpc.TxnRequest(success=[self._operation(key) for key in draw.sample(_KEYS, 5)]))
        elif kind == "grant":
            request = rpc.LeaseGrantRequest(TTL=draw.randrange(5000, 9000), ID=draw.getrandbits(62) + 1)
            self.leases.append(self.lessor.LeaseGrant(request).ID)
            self.put(draw.choice(_KEYS), lease=self.leases[-1])
        elif self.leases:
            self.lessor.LeaseRevoke(rpc.LeaseRevokeRequest(ID=self.leases.pop(0)))

    def _put(self, key):
        draw = self.random
        value = draw.randbytes(draw.choice([0, 1, 40, 900, 5000]))
        return rpc.PutRequest(key=key, value=value, lease=draw.choice([0, 0, *self.leases[-2:]]))

    def _operation(self, key):
        if self.random.random() < 0.3:
            return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key))
        return rpc.RequestOp(request_put=self._put(key))
