"""Turns documents of today into those that the first release wrote."""

import json

from pydantic import RootModel

from etcdlift.cluster.state.envelope import encode

_LATER = {"identity", "former_identities", "hosts", "alarms"}


def as_released(path):
    """Takes out of a journal or a manifest whatever says whose it is."""
    body = json.loads(path.read_bytes())["body"]
    later = _LATER | {"cluster_ids"} if "files" in body else _LATER
    path.write_bytes(encode(RootModel({name: value for name, value in body.items() if name not in later})))
