"""A new member that runs in a container as a present one does: its files, with the new host's settings."""

import posixpath
import re
from collections.abc import Mapping
from shlex import quote

from etcdlift.base import Refused, Release
from etcdlift.etcd.config.rules import Converged
from etcdlift.etcd.launch.launch import Launch
from etcdlift.etcd.launch.rewrite import rewrite
from etcdlift.etcd.tls_files import is_file_setting
from etcdlift.etcd.urls import WILDCARDS, host_of, is_loopback, urls_in
from etcdlift.hosts import Host
from etcdlift.hosts.runtime.engines import engine_for
from etcdlift.hosts.runtime.kubelet import kubelet_on
from etcdlift.hosts.runtime.wrappers import Fixed, Manifest
from etcdlift.operations.membership.template import Place
from etcdlift.spec.formats.container import through_mounts

_PACKAGED = ("/usr/lib/", "/lib/")


def can_clone(model: Launch, host: Host) -> bool:
    """Returns whether the host can run the model's container. Raises Refused if its engine is down."""
    startup = model.startup
    is_editable = model.config_format != "yaml" and not isinstance(startup.definition, Fixed)
    if not (startup.container and model.image and is_editable):
        return False
    if isinstance(startup.definition, Manifest):
        kubelet = kubelet_on(host)
        if not kubelet or kubelet.folder != posixpath.dirname(startup.definition.path):
            return False
        kubelet.engine(host).images()
        return True
    if host.spec.service_manager.kind != "systemd" or not startup.unit_name:
        return False
    needed = [f"command -v {quote(startup.container.engine[0])}"]
    needed += [f"test -e {quote(path)}" for path in startup.texts if path.startswith(_PACKAGED)]
    is_generated = any(path.startswith("/run/") for path in startup.texts)
    if is_generated or not host.run(" && ".join(needed), "look for the container engine", check=False).ok:
        return False
    engine_for(host, startup.container.engine).images()
    return True


def tls_folder(model: Launch) -> str | None:
    paths = (model.path(flag) for flag in ("peer-cert-file", "cert-file"))
    return next((posixpath.dirname(path) for path in paths if path), None)


def inside(model: Launch, settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings with the host's paths as the container will see them."""
    assert model.startup.container
    outward = {outer: inner for inner, outer in model.startup.container.volumes.items()}
    seen = dict(settings)
    for flag in [flag for flag in settings if flag == "data-dir" or is_file_setting(flag)]:
        if not (path := through_mounts(settings[flag], outward)):
            raise Refused(
                f"the new member's {flag} would be {settings[flag]}, which {model.host_name}'s container "
                "does not mount",
                advice="leave the new host's `data_dir` out, and mount the certificates' whole folder",
            )
        seen[flag] = path
    return seen


def files_for(model: Launch, place: Place, settings: Mapping[str, str], release: Release) -> dict[str, str]:
    """Returns the new host's files by path. Probes and published ports get its address too."""
    startup = model.startup
    assert startup.after
    new = place.addresses[host_of(place.peer_url)]
    urls = urls_in(model.settings, "initial-advertise-peer-urls")
    urls += urls_in(model.settings, "listen-peer-urls")
    own = {host_of(url) for url in urls if not is_loopback(host_of(url))} - set(WILDCARDS)
    # Not in an image's name, whose registry may be on that host.
    pattern = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, own))})(?![\w.-]|(:\d+)?/\w+[\w/.-]*[:@])")
    texts = {
        path: pattern.sub(new, text) if own else text
        for path, text in startup.texts.items()
        if not path.startswith(_PACKAGED)
    }
    return texts | rewrite(startup.after(texts), Converged(inside(model, settings)), release)
