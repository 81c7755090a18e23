"""Words the rollback that a migration's plan leaves possible."""

from etcdlift.base import some
from etcdlift.cluster.client import Client, ConfigFile
from etcdlift.operations.migration.survey import PlannedMove
from etcdlift.run.served import MOST_WRITES


def way_back(move: PlannedMove) -> tuple[bool, list[str]]:
    """Returns whether `rollback --keep-writes` will be able to return to v2, and that in words."""
    servers = [client for client in move.wave.clients if client.profile.to_json]
    protobuf = [client.name for client in servers if not _will_store_json(client)]
    lines = ["After the cut-over, `etcdlift rollback --keep-writes` returns to v2 and loses no write."]
    if protobuf:
        lines = [
            f"After the cut-over, the API servers on {some(protobuf)} store protobuf, which their v2 backend "
            "cannot read. The way back is then `etcdlift rollback --discard-writes`, which loses all later "
            "writes. To keep a way back without loss, set `migration.keep_json: true`."
        ]
    elif servers:
        lines += [
            "That holds while the API servers store JSON, which is larger and slower than protobuf. After "
            f"{MOST_WRITES:,} writes, it is refused until you agree to restart every watcher."
        ]
    return not protobuf, lines


def _will_store_json(client: Client) -> bool:
    config, edits = client.config(), client.v3_edits()
    if not (config and client.profile.to_json):
        return True
    text = edits[0].new if edits else config.text
    return client.profile.to_json(ConfigFile(text, config.source)) == text
