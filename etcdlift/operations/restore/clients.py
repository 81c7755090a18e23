"""Which API each client must use on the restored data, and the edits that put it there."""

from collections.abc import Mapping
from dataclasses import replace

from etcdlift.base import Refused
from etcdlift.cluster import Client, Cluster, FileEdit, Findings
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.clients import check_still_listed
from etcdlift.cluster.waves import uses_v3
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.backup.take import config_name
from etcdlift.operations.membership.follow import with_present_urls
from etcdlift.operations.restore import unrecorded
from etcdlift.run.client_api import ApiName, ClientConfig, was_on_v3_already


def apis_to_return_to(cluster: Cluster, backup: Fetched) -> dict[Client, ApiName]:
    """Returns the API that goes with the backup's data, for each client that may not be on it already."""
    then = backup.manifest.migration
    now = cluster.journal.migration
    unended = (record for record in cluster.journal.runs if record.state not in ("done", "rolled-back"))
    unsure = [change.clients for record in unended for change in record.all_of(ClientConfig)]
    apis: dict[Client, ApiName] = {}
    for client in cluster.clients:
        named_v3 = _named_v3_then(client, backup)
        if named_v3 and was_on_v3_already(cluster, client, now):
            continue
        was_on_v3 = uses_v3(client, then, now) or unrecorded.was_on_v3(cluster, client, backup, named_v3)
        is_on_v3 = uses_v3(client, now, then)
        if not (was_on_v3 or is_on_v3):
            is_on_v3 = unrecorded.has_left_v2(cluster, client, backup, named_v3)
        if was_on_v3 != is_on_v3 or any(s is None or client.is_among(s) for s in unsure):
            apis[client] = "v3" if was_on_v3 else "v2"
    return apis


def check_listed(cluster: Cluster, backup: Fetched, findings: Findings) -> None:
    """Fails for each client that the restore must move to the other API, and that is not listed."""
    then = backup.manifest.migration
    in_backup = {wave.cut_over_at: wave for wave in (then.waves if then else ()) if wave.cut_over_at}
    standing = {wave.cut_over_at: wave for wave in cluster.journal.moved_waves}
    crossed = [wave for at, wave in standing.items() if at not in in_backup]
    # Only a journal that has seen the way back shows that the clients of the backup's wave are on v2.
    if any(record.policy.goes_back and record.state == "done" for record in cluster.journal.runs):
        crossed += [wave for at, wave in in_backup.items() if at not in standing]
    for wave in crossed:
        check_still_listed(cluster, wave.clients or {}, f"wave {wave.number}", findings)


def _named_v3_then(client: Client, backup: Fetched) -> bool | None:
    """Returns whether the client's config in the backup names v3, or None if the backup has none."""
    if not (to_v3 := client.profile.to_v3):
        return None
    is_part = bool(client.config_parts)
    configs = []
    for path in client.config_parts or [client.config_path or "/"]:
        if (saved := backup.folder / config_name(client.name, path)).is_file():
            configs.append(ConfigFile(saved.read_bytes().decode(), f"{client.name}:{path}", is_part=is_part))
    return all(to_v3(config) == config.text for config in configs) if configs else None


def client_edits(cluster: Cluster, backup: Fetched, apis: Mapping[Client, ApiName]) -> list[FileEdit]:
    """Returns the edits that give these clients the configs that go with the backup."""
    edits = []
    for client, api in apis.items():
        if not client.profile.to_v3:
            continue
        config = client.config()
        path = client.config_path
        saved = backup.folder / config_name(client.name, path or "/")
        if not saved.is_file() and [other.name for other in cluster.clients].count(client.name) == 1:
            then = backup.manifest.client_configs.get(client.name, "/")  # the config may have moved since
            saved = backup.folder / config_name(client.name, then)
        if api == "v3":
            edits += client.v3_edits()
        elif client.config_parts:
            if not client.v3_edits():
                edits += _parts_of_then(client, backup)
        elif config and path and not client.v3_edits():
            # A backup from an interrupted downtime may hold a config that names v3 already.
            text = saved.read_bytes().decode() if saved.is_file() else ""
            if not text or client.profile.to_v3(replace(config, text=text)) == text:
                what = "the backup is from before the cut-over, and lacks this host's config for v2"
                raise Refused(what, host=client.name, advice=f"point {path} at v2 yourself")
            edits.append(FileEdit(client.host, path, config.text, with_present_urls(client, config, text)))
    return edits


def _parts_of_then(client: Client, backup: Fetched) -> list[FileEdit]:
    """Returns the edits that put back those files of a config directory that named v2 in the backup."""
    edits = []
    for path in client.config_parts:
        if client.profile.to_v3 and (saved := backup.folder / config_name(client.name, path)).is_file():
            now = client.config_part(path)
            then = replace(now, text=saved.read_bytes().decode())
            if then.text != client.profile.to_v3(then):
                edits.append(FileEdit(client.host, path, now.text, with_present_urls(client, now, then.text)))
    if not edits:
        what = "the backup is from before the cut-over, and lacks this host's config of then"
        raise Refused(what, host=client.name, advice=f"point {client.config_path} at v2 yourself")
    return edits
