"""OpenShift 3 masters."""

from dataclasses import replace
from functools import partial

from etcdlift.cluster.addresses import Endpoints, Probe, TlsPaths
from etcdlift.cluster.client import PROTOBUF, ConfigFile, Layout
from etcdlift.cluster.profile import Profile
from etcdlift.cluster.profiles._config import Setting, YamlConfig
from etcdlift.cluster.profiles.kubernetes import JSON, api_probes, check_overrides, expiring
from etcdlift.spec.formats.yaml_edit import KeyPath, set_values
from etcdlift.spec.migration import PrefixPolicy

_ARGUMENTS = ("kubernetesMasterConfig", "apiServerArguments")
_ON_V3: dict[KeyPath, object] = {
    (*_ARGUMENTS, "storage-backend"): ["etcd3"],
    (*_ARGUMENTS, "storage-media-type"): [PROTOBUF],
}


def _argument(master: YamlConfig, flag: str) -> Setting:
    """Returns an API server flag. The config lists its values, and the last one counts."""
    setting = master.get(*_ARGUMENTS, flag)
    if isinstance(setting.value, list):
        return replace(setting, value=setting.value[-1] if setting.value else None)
    return setting


def _layout(config: ConfigFile | None) -> Layout:
    master = YamlConfig(config)
    kubernetes = master.get("etcdStorageConfig", "kubernetesStoragePrefix").path("kubernetes.io")
    openshift = master.get("etcdStorageConfig", "openShiftStoragePrefix").path("openshift.io")
    access = master.get("oauthConfig", "tokenConfig", "accessTokenMaxAgeSeconds")
    authorize = master.get("oauthConfig", "tokenConfig", "authorizeTokenMaxAgeSeconds")
    return Layout(
        tuple(PrefixPolicy(prefix=path or "/", policy="copy") for path in sorted({kubernetes, openshift})),
        (
            *expiring(kubernetes, _argument(master, "event-ttl")),
            access.rule(f"{openshift}/oauth/accesstokens", absent=86400, zero=3600, must_expire=False),
            authorize.rule(f"{openshift}/oauth/authorizetokens", absent=500, zero=250, must_expire=False),
            master.get("controllerLeaseTTL").rule(f"{openshift}/leases/controllers", absent=0),
        ),
    )


def _to_v3(config: ConfigFile) -> str:
    if _argument(YamlConfig(config), "storage-backend").value == "etcd3":
        return config.text
    return set_values(config.text, config.source, _ON_V3)


def _to_json(config: ConfigFile) -> str:
    if _argument(YamlConfig(config), "storage-media-type").value == JSON:
        return config.text
    return set_values(config.text, config.source, {(*_ARGUMENTS, "storage-media-type"): [JSON]})


def _to_protobuf(config: ConfigFile) -> str:
    if _argument(YamlConfig(config), "storage-media-type").value != JSON:
        return config.text
    return set_values(config.text, config.source, {(*_ARGUMENTS, "storage-media-type"): [PROTOBUF]})


def _overrides(config: ConfigFile) -> tuple[list[str], list[str]]:
    def listed(*path: str) -> list[str]:
        value = YamlConfig(config).get(*path).value or []
        return list(map(str, value if isinstance(value, list) else [value]))

    return listed(*_ARGUMENTS, "etcd-servers-overrides"), listed("etcdClientInfo", "urls")


def _endpoints(config: ConfigFile) -> list[Endpoints]:
    master = YamlConfig(config)
    tls = TlsPaths(*(master.get("etcdClientInfo", name).file() for name in ("ca", "certFile", "keyFile")))
    urls = master.get("etcdClientInfo", "urls")
    return [Endpoints(urls.name, urls.urls("https" if tls.ca else "http", 2379), tls)]


def _probes(config: ConfigFile) -> list[Probe]:
    """The read is made as the master itself, whose certificate lies beside its loopback kubeconfig."""
    master = YamlConfig(config)
    if not (address := master.get("servingInfo", "bindAddress")).value:
        return []
    url = address.listening("https" if master.get("servingInfo", "certFile").value else "http", 8443)
    stem = master.get("masterClients", "openshiftLoopbackKubeConfig").text("").removesuffix(".kubeconfig")
    reader = TlsPaths(None, f"{stem}.crt", f"{stem}.key") if stem else TlsPaths()
    return [Probe(f"{url}/healthz/ready"), *api_probes(url, reader)]


PROFILE = Profile(
    layout=_layout,
    keeps_resource_versions=True,
    services=(
        ("master-api", "master-controllers"),  # static pods, from 3.10
        ("origin-master-api", "origin-master-controllers"),
        ("atomic-openshift-master-api", "atomic-openshift-master-controllers"),
        ("origin-master",),
        ("atomic-openshift-master",),
    ),
    config_paths=("/etc/origin/master/master-config.yaml",),
    to_v3=_to_v3,
    to_json=_to_json,
    to_protobuf=_to_protobuf,
    check=partial(check_overrides, _overrides),
    endpoints=_endpoints,
    probes=_probes,
    etcd_defaults={"quota-backend-bytes": "4294967296"},
)
