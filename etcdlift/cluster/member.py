"""One etcd host, and whether it serves its v2 store. Each fact is found when it is first needed."""

from etcdlift.base import lazy
from etcdlift.cluster.client import ClientProfile
from etcdlift.etcd.api import Api
from etcdlift.etcd.launch.client_tls import client_tls
from etcdlift.etcd.launch.data_layout import DataLayout, read_layout
from etcdlift.etcd.launch.discovery import discover_launch
from etcdlift.etcd.launch.launch import Launch
from etcdlift.etcd.route import Route
from etcdlift.hosts import Host
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.hosts.runtime.services import service_on
from etcdlift.report.operator import Observer
from etcdlift.spec.credentials import EtcdSecrets
from etcdlift.spec.hosts import EtcdHost

V2V3 = "experimental-enable-v2v3"


class Member:
    def __init__(self, spec: EtcdHost, host: Host, profile: ClientProfile, secrets: EtcdSecrets) -> None:
        self.name = spec.name
        self.spec = spec
        self.host = host
        self.profile = profile
        self.secrets = secrets
        self.is_odd = False  # its data differs from a majority's, so none is taken from it
        self.observer = Observer()
        self._dialled: tuple[str | None, ...] = ()  # the URLs and files with which `api` was made
        self._earlier_apis: list[Api] = []  # a caller may still hold one

    @lazy
    def launch(self) -> Launch:
        return discover_launch(self.host, self.spec)

    @lazy
    def layout(self) -> DataLayout:
        return read_layout(self.host, self.launch.data_dir, self.launch.wal_dir)

    @lazy
    def service(self) -> Runtime:
        return service_on(self.host, self.spec.service or self.launch.service)

    @lazy
    def api(self) -> Api:
        self._dialled = _way_in(self.launch)
        return self.api_at(self.launch)

    def api_at(self, launch: Launch) -> Api:
        """Returns a new API for the member as it runs with these settings. The caller closes it."""
        urls = dict.fromkeys((launch.client_url, launch.http_url))
        secure = [url for url in urls if url.startswith("https")]
        tls = client_tls(self.host, launch, self.spec.tls) if secure else None
        return Api(*(Route(self.host, url, tls if url in secure else None, self.secrets) for url in urls))

    def follow_settings(self) -> None:
        """Makes `api` anew if etcd has been started with other URLs or TLS files."""
        if "api" in vars(self) and self._dialled != _way_in(self.launch):
            self._earlier_apis.append(vars(self).pop("api"))

    @property
    def snap_dir(self) -> str:
        return f"{self.launch.data_dir.rstrip('/')}/member/snap"

    def refresh(self) -> None:
        """Forgets how etcd is started, after a change to its files. The API reconnects by itself."""
        vars(self).pop("launch", None)
        self.forget_layout()

    def forget_layout(self) -> None:
        """Forgets where the data lies, after links or mount points may have moved."""
        vars(self).pop("layout", None)

    def close(self) -> None:
        if api := vars(self).pop("api", None):
            api.close()
        while self._earlier_apis:
            self._earlier_apis.pop().close()


def _way_in(launch: Launch) -> tuple[str | None, ...]:
    client_ca = launch.path("trusted-ca-file") or launch.path("ca-file")
    return launch.client_url, launch.http_url, client_ca, launch.path("cert-file")


def emulates_v2(member: Member) -> bool:
    """Returns whether the member is set to answer v2 requests from a prefix of its v3 store."""
    return bool(member.launch.settings.get(V2V3)) and (3, 3) <= member.launch.installed < (3, 6)


def serves_v2(member: Member) -> bool:
    """Returns whether the member's own v2 store can be read through its API."""
    return not emulates_v2(member) and member.api.v2.enabled()


def advice_to_serve_v2(member: Member) -> str:
    if emulates_v2(member):
        return f"remove {V2V3} from every member's config, and run `etcdlift restart`"
    return "set enable-v2 to true on every member, and run `etcdlift restart`"
