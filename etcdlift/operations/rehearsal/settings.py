"""Decides which of a member's settings its copy gets. Nothing here touches a host or a file."""

import re
from collections.abc import Mapping

from etcdlift.base import Release
from etcdlift.cluster.member import V2V3
from etcdlift.etcd.config.settings import SETTINGS
from etcdlift.lab.host import LabHost
from etcdlift.lab.provision import tls_settings

_PLAIN = re.compile(r"[\w.,=+-]+", re.ASCII)  # so neither a URL, nor a host with a port, nor a full path
_REACHES_OUT = re.compile(r"discovery|proxy|tracing|^config|^peers|mlock|^log-outputs?$|^log-rotation")
_HARMLESS_SECURITY = ("auth-token-ttl", "bcrypt-cost")
_ALWAYS_REPLACED = re.compile(r"name|data-dir|initial-cluster.*|.*(peer|client)-urls")
_SIDES = ("", "peer-")
_TLS_FLAGS = ("cert-file", "key-file", "ca-file", "trusted-ca-file", "client-cert-auth")


def harmless_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that etcdlift knows to name no address, file or credential."""

    def is_harmless(flag: str, value: str) -> bool:
        if flag not in SETTINGS or _REACHES_OUT.search(flag) or _ALWAYS_REPLACED.fullmatch(flag):
            return False
        if SETTINGS[flag].section == "security" and flag not in _HARMLESS_SECURITY:
            return False
        return flag == V2V3 or (flag != "wal-dir" and bool(_PLAIN.fullmatch(value)))

    return {flag: value for flag, value in settings.items() if is_harmless(flag, value)}


def left_out(settings: Mapping[str, str]) -> set[str]:
    """Returns the names of the settings that the copy neither takes nor has its own value for."""
    tls = {side + flag for side in _SIDES for flag in _TLS_FLAGS}
    others = settings.keys() - harmless_settings(settings).keys() - tls
    return {flag for flag in others if not _ALWAYS_REPLACED.fullmatch(flag)}


def settings_of_copy(
    real: Mapping[str, str], release: Release, host: LabHost, members: list[LabHost]
) -> dict[str, str]:
    """Returns a copied member's settings. Both ports demand a certificate, even if the real ones do not."""
    # The old `ca-file` is kept where it still has that effect, so that its conversion is rehearsed.
    old_ca_files = [
        f"{side}ca-file"
        for side in _SIDES
        if release < (3, 4) and f"{side}ca-file" in real and f"{side}trusted-ca-file" not in real
    ]
    own = {
        "name": host.name,
        "data-dir": str(host.data_dir),
        "listen-peer-urls": host.peer_url,
        "listen-client-urls": host.client_url,
        "initial-advertise-peer-urls": host.peer_url,
        "advertise-client-urls": host.client_url,
        "initial-cluster": ",".join(f"{member.name}={member.peer_url}" for member in members),
    }
    return harmless_settings(real) | own | tls_settings(host, old_ca_files)
