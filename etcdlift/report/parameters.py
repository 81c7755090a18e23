"""The flows' parameters, and advice reworded for the UI, where there are no commands and no flags."""

import re
from dataclasses import replace

from etcdlift.report.outcome import Lines, Outcome

# A parameter means the same in every flow. The UI shows these beside its form's fields.
PARAMETERS = {
    "cluster": "The name of a saved cluster block, or the path of a cluster file on the worker.",
    "approved": "Carry out the plan without pausing for approval.",
    "to": "The etcd to end on, as a minor such as 3.4 or an exact release. Empty keeps the present one.",
    "strategy": "How v2 data moves to v3. Empty means online.",
    "purge_v2": "Also delete the migrated data from v2, as etcd 3.6 demands. No rollback undoes that.",
    "not_after": "The end of the maintenance window. No downtime and no restart begins after it.",
    "watch": "How long to watch for v2 clients, such as 10m. Empty watches only while v2 is read.",
    "fence": "Leave fences in v2 even though its users are removed. Otherwise they are left anyway.",
    "users": "Also remove v2's users and roles, which etcd 3.6 refuses.",
    "wave": "Take only the wave with this number. Empty purges all waves, or rolls back the last run.",
    "compact": "First discard the history of v3, and keep only the present revision.",
    "quota": "A size such as 4GiB, to which the backend quota is raised. Empty leaves it.",
    "above": "Take only members of whose database this percentage is free. Empty takes all.",
    "apply": "Remove the drift, and not only show it.",
    "remediate": "Restart or replace what has been unhealthy for too long.",
    "policy": "The path of a MachineHealthCheck manifest on the worker. Empty takes the cluster's policy.",
    "output": "The path of a .prom file on the worker, for node_exporter's textfile collector.",
    "host": "The etcd host, as the cluster names it.",
    "days": "How long the new certificates last. Empty means five years.",
    "if_due": "Renew only certificates that expire within 30 days, or that a newer etcd would reject.",
    "folder": "A folder on the worker with certificates made elsewhere, as HOST/peer.crt and so on.",
    "backup": "The id of a backup, `latest`, or a backup's folder or URL.",
    "discard_writes": "Go on although the writes that clients have made since will be lost.",
    "keep_writes": "Carry the writes that clients have made since back, to v2 or to the older etcd.",
}
_BY_FLAG = {f"--{name.replace('_', '-')}": name for name in PARAMETERS} | {
    "--yes": "approved",
    "--from": "folder",
}
_NO_FLOW = re.compile(r"etcdlift (init|serve|lab|demo|convert-config|backup.* --list)\b")
_FLAG = r"(?<![^\s(])(--[a-z0-9-]+)(?![=\w])(?: (online|rebuild|[A-Z]+|\d\w*(?:\.\d+)*)\b)?"


def for_the_ui(text: str) -> str:
    """Names a flow in the place of each of our commands, and a parameter in that of each of its flags."""

    def parameter(flag: re.Match[str]) -> str:
        name, value = _BY_FLAG.get(flag[1]), flag[2]
        return f"the parameter `{name}`{f' set to {value}' if value else ''}" if name else flag[0]

    def reworded(piece: str) -> str:
        if piece.startswith("`--") and piece.strip("`").split()[0] in _BY_FLAG:
            piece = piece.strip("`")
        if not piece.startswith("`"):
            return re.sub(_FLAG, parameter, piece)
        command = re.fullmatch(r"`etcdlift ([a-z0-9-]+)(.*?)( --.*)?`", piece)
        if not command or _NO_FLOW.search(piece):
            return piece
        flags = " and ".join(map(parameter, re.finditer(_FLAG, command[3] or "")))
        return f"the {command[1]} flow{command[2] and f' ({command[2].strip()})'}{flags and f' with {flags}'}"

    return "".join(map(reworded, re.split("(`[^`]*`)", text)))


def outcome_for_the_ui(outcome: Outcome) -> Outcome:
    parts = [
        replace(part, lines=list(map(for_the_ui, part.lines)))
        if isinstance(part, Lines) and not part.verbatim
        else part
        for part in outcome.parts
    ]
    return replace(outcome, summary=for_the_ui(outcome.summary), parts=parts)
