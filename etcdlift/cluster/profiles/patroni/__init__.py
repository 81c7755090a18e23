"""Patroni. It is paused while it restarts, so PostgreSQL keeps running and no replica is promoted."""

from etcdlift.cluster.profile import Profile
from etcdlift.cluster.profiles.patroni import checks, config, pausing

PROFILE = Profile(
    layout=config.layout,
    services=(("patroni",),),
    config_paths=("/etc/patroni/patroni.yml", "/etc/patroni/config.yml", "/etc/patroni.yml"),
    part_suffixes=(".yml", ".yaml"),
    merge_parts=config.merge,
    to_v3=config.to_v3,
    endpoints=config.endpoints,
    probes=config.probes,
    check=checks.check,
    check_releases=checks.check_releases,
    check_stop=checks.check_stop,
    before_stop=pausing.pause,
    before_start=pausing.drop_old_keys,
    after_start=pausing.resume,
    pause_note="Patroni is paused meanwhile: PostgreSQL keeps running, and nothing fails over.",
    after_restore=pausing.set_pause_after_restore,
    restarts_before=checks.V3ALPHA_GONE,
)
