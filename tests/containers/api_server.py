"""Config maps, through a kube-apiserver's plain port."""

import http.client
import json
from contextlib import closing, suppress

from tests.containers.engines import wait_on

MAPS = "/api/v1/namespaces/default/configmaps"


def ask(master, method, body=None, path=MAPS):
    with closing(http.client.HTTPConnection(master.address, 8080, timeout=30)) as connection:
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.load(response)


def create(master, name):
    def created():
        with suppress(OSError, http.client.HTTPException):
            return ask(master, "POST", {"metadata": {"name": name}, "data": {"a": "ü"}})[0] in (201, 409)

    wait_on(master, created, f"the config map {name}")


def listed(master):
    return {item["metadata"]["name"] for item in ask(master, "GET")[1]["items"] if item["data"] == {"a": "ü"}}
