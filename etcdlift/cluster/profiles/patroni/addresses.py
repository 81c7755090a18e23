"""Where Patroni finds etcd, and where its REST API says how it is."""

from etcdlift.base import printable
from etcdlift.cluster.addresses import Endpoints, Probe, TlsPaths, json_of, unless_success
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles._config import YamlConfig
from etcdlift.hosts.web import Reply


def endpoints(config: ConfigFile) -> list[Endpoints]:
    settings = YamlConfig(config)
    section = "etcd" if settings.get("etcd").value else "etcd3"
    choices = [settings.get(section, name) for name in ("proxy", "url", "hosts", "host")]  # Patroni's order
    given = next((setting for setting in choices if setting.value), choices[2])
    urls = given.urls(
        settings.get(section, "protocol").text("http"), settings.get(section, "port").port(2379)
    )
    ca, cert, key = (settings.get(section, name).file() for name in ("cacert", "cert", "key"))
    return [Endpoints(given.name, urls, TlsPaths(ca, cert, key or cert), gateway=True)]


def probes(config: ConfigFile) -> list[Probe]:
    settings = YamlConfig(config)
    if not (address := settings.get("restapi", "listen")).value:
        return []
    url = address.listening("https" if settings.get("restapi", "certfile").value else "http", 8008)
    tls = TlsPaths()
    if settings.get("restapi", "verify_client").value == "required":
        section = "ctl" if settings.get("ctl", "certfile").value else "restapi"
        cert, key = (settings.get(section, name).file() for name in ("certfile", "keyfile"))
        tls = TlsPaths(None, cert, key or cert)
    return [Probe(f"{url}/patroni", _objection, tls)]


def _objection(reply: Reply) -> str | None:
    member = json_of(reply)
    if "state" not in member:
        return unless_success(reply) or "it is no Patroni"
    if member["state"] != "running":
        return f"PostgreSQL's state is {printable(member['state'])[:40]}"
    return "Patroni has not reached etcd" if member.get("dcs_last_seen") == 0 else None
