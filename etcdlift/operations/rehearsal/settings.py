"""Decides which of a member's settings its copy gets. Nothing here touches a host or a file."""

import posixpath
import re
from collections.abc import Mapping

from etcdlift.base import Release
from etcdlift.cluster.member import V2V3
from etcdlift.etcd.config.settings import SETTINGS
from etcdlift.lab.host import LabHost

_PLAIN = re.compile(r"[\w.,=+-]+", re.ASCII)  # so neither a URL, nor a host with a port, nor a full path
_REACHES_OUT = re.compile(r"discovery|proxy|tracing|^config|^peers|mlock|^log-outputs?$|^log-rotation")
_HARMLESS_SECURITY = ("auth-token-ttl", "bcrypt-cost")
_ALWAYS_OURS = re.compile(r"name|data-dir|initial-cluster.*|.*(peer|client)-urls")
_USUAL_FILES = {"cert-file": "{}.crt", "key-file": "{}.key", "ca-file": "ca.crt", "trusted-ca-file": "ca.crt"}


def carried_over(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that etcdlift knows to name no address, file or credential."""

    def is_harmless(flag: str, value: str) -> bool:
        if flag not in SETTINGS or _REACHES_OUT.search(flag) or _ALWAYS_OURS.fullmatch(flag):
            return False
        if SETTINGS[flag].section == "security" and flag not in _HARMLESS_SECURITY:
            return False
        return flag == V2V3 or (flag != "wal-dir" and bool(_PLAIN.fullmatch(value)))

    return {flag: value for flag, value in settings.items() if is_harmless(flag, value)}


def left_out(settings: Mapping[str, str]) -> set[str]:
    """Returns the names of the settings that the copy neither takes nor has its own value for."""
    ours = {side + flag for side in ("", "peer-") for flag in (*_USUAL_FILES, "client-cert-auth")}
    others = settings.keys() - carried_over(settings).keys() - ours
    return {flag for flag in others if not _ALWAYS_OURS.fullmatch(flag)}


def tls_settings(real: Mapping[str, str], release: Release, root: str) -> dict[str, str]:
    """Returns settings by which both ports demand a certificate, whether or not the real ones do.

    The old `ca-file` is kept where it still has that effect, so that its conversion is rehearsed.
    """
    settings = {}
    for side, stem in (("", "server"), ("peer-", "peer")):
        is_old = release < (3, 4) and f"{side}ca-file" in real and f"{side}trusted-ca-file" not in real
        for flag in ("cert-file", "key-file", "ca-file" if is_old else "trusted-ca-file"):
            settings[side + flag] = posixpath.join(root, "etc/etcd", _USUAL_FILES[flag].format(stem))
        if not is_old:
            settings[f"{side}client-cert-auth"] = "true"
    return settings


def settings_of_copy(
    real: Mapping[str, str], release: Release, host: LabHost, members: list[LabHost]
) -> dict[str, str]:
    own = {
        "name": host.name,
        "data-dir": str(host.data_dir),
        "listen-peer-urls": host.peer_url,
        "listen-client-urls": host.client_url,
        "initial-advertise-peer-urls": host.peer_url,
        "advertise-client-urls": host.client_url,
        "initial-cluster": ",".join(f"{member.name}={member.peer_url}" for member in members),
    }
    return carried_over(real) | own | tls_settings(real, release, str(host.root))
