"""Patroni. It is paused while it restarts, so PostgreSQL keeps running and no replica is promoted."""

from etcdlift.base import BadFile
from etcdlift.cluster.client import ConfigFile, Layout
from etcdlift.cluster.profile import Profile
from etcdlift.cluster.profiles._config import YamlConfig
from etcdlift.cluster.profiles.patroni.addresses import endpoints, probes
from etcdlift.cluster.profiles.patroni.checks import V3ALPHA_GONE, check, check_releases, check_stop
from etcdlift.cluster.profiles.patroni.config_directory import merge
from etcdlift.cluster.profiles.patroni.pausing import carry_pause_over, drop_old_keys, pause, resume
from etcdlift.spec.formats.yaml_edit import rename_key
from etcdlift.spec.migration import PrefixPolicy


def _layout(config: ConfigFile | None) -> Layout:
    """Skips the leader and member keys, which each member writes again under its own lease."""
    settings = YamlConfig(config)
    namespace = settings.get("namespace").path("/service")
    path = settings.get("scope").path("")
    own = namespace or path  # at the root, other keys are not Patroni's
    scope = own + "/*" * max(1, path.count("/")) if namespace else own
    if settings.get("citus").value:
        scope += "/*"  # the Citus group
    skipped = [PrefixPolicy(prefix=f"{scope}/{name}", policy="skip") for name in ("leader", "members")]
    return Layout((PrefixPolicy(prefix=own or "/", policy="copy"), *skipped), own=path and namespace + path)


def _to_v3(config: ConfigFile) -> str:
    settings = YamlConfig(config)
    if not (config.is_part or settings.get("etcd").value or settings.get("etcd3").value):
        advice = "move Patroni's etcd settings from its environment into this file"
        raise BadFile(config.source, None, "there is neither an `etcd` nor an `etcd3` section", advice=advice)
    return rename_key(config.text, config.source, ("etcd",), "etcd3")


PROFILE = Profile(
    layout=_layout,
    services=(("patroni",),),
    config_paths=("/etc/patroni/patroni.yml", "/etc/patroni/config.yml", "/etc/patroni.yml"),
    part_suffixes=(".yml", ".yaml"),
    merge_parts=merge,
    to_v3=_to_v3,
    endpoints=endpoints,
    probes=probes,
    check=check,
    check_releases=check_releases,
    check_stop=check_stop,
    before_stop=pause,
    before_start=drop_old_keys,
    after_start=resume,
    pause_note="Patroni is paused meanwhile: PostgreSQL keeps running, and nothing fails over.",
    after_restore=carry_pause_over,
    restarts_before=V3ALPHA_GONE,
)
