"""The etcd URLs in clients' configs."""

import posixpath
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from etcdlift.base import BadFile
from etcdlift.cluster import Client, FileEdit
from etcdlift.cluster.client import ConfigFile
from etcdlift.etcd.route import TlsFiles
from etcdlift.hosts import files
from etcdlift.operations.membership.connectivity import require_reachable
from etcdlift.run.client_restart import RestartsClient, restart_client
from etcdlift.run.edit_files import apply_edit, describe
from etcdlift.run.run import Run
from etcdlift.spec.formats.yaml_edit import set_values
from etcdlift.spec.formats.yaml_text import read_yaml

URLS = ("etcdClientInfo", "urls")
_SERVERS = re.compile(r"^([^#\r\n]*--etcd[-_]servers[= ]+[\"']?)(https?://[^\s\"'\\]+)", re.MULTILINE)

NewList = Callable[[list[str]], list[str]]  # given a config's etcd URLs, returns those that it should have


class AddEtcdUrls(RestartsClient):
    KIND = "add-etcd-urls"
    WORDS = "the new etcd addresses in a client's config"


def master_section(config: ConfigFile, name: str) -> dict[str, Any]:
    document = read_yaml(config.text, config.source, last_wins=True)
    section = (document.get(name) or {}) if isinstance(document, dict) else None
    if not isinstance(section, dict):
        raise BadFile(config.source, None, f"{name} must be a mapping of keys to values")
    return section


def with_urls(config: ConfigFile, profile: str, urls: Sequence[str]) -> str | None:
    """Returns the text with these URLs added, or None if it is not known where they go."""
    return _with_list(config, profile, partial(_extended, urls))


def _extended(urls: Sequence[str], old: list[str]) -> list[str]:
    return [*old, *(url for url in dict.fromkeys(urls) if url not in old)]


def _with_list(config: ConfigFile, profile: str, new_list: NewList) -> str | None:
    if profile == "openshift":
        old = master_section(config, URLS[0]).get(URLS[1]) or []
        if not isinstance(old, list):
            raise BadFile(config.source, None, "etcdClientInfo.urls must be a list")
        return set_values(config.text, config.source, {URLS: new_list(list(map(str, old)))})
    text, found = _SERVERS.subn(lambda match: match[1] + ",".join(new_list(match[2].split(","))), config.text)
    return text if found else None


def url_edit(client: Client, urls: Sequence[str]) -> FileEdit | None:
    return edit_urls(client, partial(_extended, urls))


def edit_urls(client: Client, new_list: NewList) -> FileEdit | None:
    """Returns the edit that gives the client its new list, or None if it is not known where that goes."""
    config = client.config()
    text = _with_list(config, client.application.profile, new_list) if config else None
    if not (config and client.config_path and text):
        return None
    return FileEdit(client.host, client.config_path, config.text, text)


def path_from_config(client: Client, name: object) -> str:
    return posixpath.join(posixpath.dirname(client.config_path or ""), str(name))


def master_tls(client: Client) -> TlsFiles | None:
    config = client.config() if client.application.profile == "openshift" else None
    info = master_section(config, URLS[0]) if config else {}
    names = [info.get(key) for key in ("ca", "certFile", "keyFile")]
    contents = [files.read(client.host, path_from_config(client, name)) if name else None for name in names]
    return TlsFiles(*contents) if contents[0] else None


def require_reaches(client: Client, urls: Sequence[str]) -> None:
    tls = master_tls(client)
    for url in urls:
        require_reachable(client.host, url, tls)


def add_urls(run: Run, client: Client, urls: Sequence[str]) -> bool:
    edit = url_edit(client, urls)
    return bool(edit and rewrite_urls(run, client, AddEtcdUrls, edit, urls))


def rewrite_urls(
    run: Run,
    client: Client,
    kind: type[AddEtcdUrls],
    edit: FileEdit,
    added: Sequence[str],
    *,
    restart: bool = True,
) -> bool:
    """Edits the client's config, and restarts it if it was running. Returns whether anything was to do."""
    if edit.new == edit.old and not run.unfinished(kind, client.name):
        return False
    require_reaches(client, added)
    if restart:
        restart_client(run, client, kind, [edit])
    else:
        with run.change(kind(host=client.name, files=describe([edit]))) as change:
            apply_edit(edit, change)
    return True
