"""Draws a history: commands that suit the cluster's state, mishaps during them, and hand edits between."""

import os
from contextlib import ExitStack

from tests.harness.cluster_file import editing
from tests.soak import mishaps
from tests.soak.operator import LOOKING, Mishap, only_looks
from tests.soak.site import RELEASES

_MISHAPS = {"a kill": 8, "a cancel": 4} | dict.fromkeys(mishaps.HARMS, 1.5)
_POINTS = {"upgrade": 22, "rollback": 14, "restore": 16}  # about, with one member; others have 6
_UNDOABLE = ("upgrade", "config", "restore", "scale-up", "externalize")


class History:
    def __init__(self, operator, random):
        self.operator, self.random, self.site, self.lab = operator, random, operator.world.site, operator.lab
        self.undoable = self.purged = False
        self._small_disk = random.choice(self.lab.hosts)

    def unfold(self):
        with ExitStack() as stack:
            if os.geteuid() == 0:
                stack.enter_context(mishaps.small_disk(self._small_disk))
            for _ in range(self.random.randint(2, 4)):
                if self.random.random() < 0.35:
                    self._edit_by_hand()
                self._command()

    def _members(self):
        urls = self.operator.judge.members()
        return [host for host in self.lab.all_hosts if host.client_url in urls]

    def _command(self):
        members, random = self._members(), self.random
        choices = self._choices(members)
        words = random.choices(list(choices), choices.values())[0].split()
        if "--remediate" in words:
            (host := random.choice(members)).stop()
            self.operator.story.append(f"etcd ends on {host.name}")
        mishap = None
        if not only_looks(words) and words[0] != "rehearse" and random.random() < 0.55:
            kind = random.choices(list(_MISHAPS), _MISHAPS.values())[0]
            kind = "a kill" if kind == "a full disk" and os.geteuid() else kind
            points = _POINTS.get(words[0], 6) + (len(members) - 1) * (3 + 3 * ("--to" in words))
            host = self._small_disk if kind == "a full disk" else random.choice(members)
            mishap = Mishap(kind, random.randint(1, 4 if words[0] in ("backup", "health") else points), host)
        detour = [random.choice(("backup", "status", "restart", "plan"))] if random.random() < 0.25 else None
        words, ran = self.operator.carry_out(words, mishap, detour)
        if ran.status == 0 and words[0] not in (*LOOKING[:-1], "backup", "rehearse", "restart", "defrag"):
            self.undoable = words[0] in _UNDOABLE and not only_looks(words)
            self.purged = words[0] == "purge-v2" or "--purge-v2" in words

    def _choices(self, members):
        """Returns commands with their weights. Most suit the cluster, so that few are refused."""
        random, site, wire, size = self.random, self.site, self.operator.world.wire, len(members)
        if members[0].role == "embedded":
            return {"externalize": 1}
        on_v3, release = self.operator.judge.api() == 3, wire.release(members[0].client_url)
        later = [each for each in RELEASES if each > release and not (site.auth and each == "3.5")]
        to = f" --to {random.choice(later[: 2 if size == 1 else 1])}" if later else ""
        v3_is_empty = not (on_v3 or wire.v3_keys(members[0].client_url)[0])
        can_rebuild = v3_is_empty and release < "3.5" and not site.auth
        rollback = random.choice(("rollback", "rollback --keep-writes", "rollback --discard-writes"))
        name, backups, odd = random.choice(members).name, self.operator.backups, size % 2
        return {
            "upgrade": odd * (1 if on_v3 else 12),
            f"upgrade{to} ": odd * bool(to) * 5,
            "upgrade --strategy rebuild": odd * can_rebuild * 9,
            "upgrade --purge-v2": odd * (not on_v3) * 2,
            f"rehearse{to}": odd * (not on_v3 and size == 1) * 0.7,
            rollback: self.undoable * 9,
            f"restore {random.choice(backups or [''])}": bool(backups) * 3,
            random.choice(("purge-v2", "purge-v2 --fence")): (on_v3 and not self.purged) * 3,
            "reattach-ttls": on_v3 * 0.7,
            "backup": 1,
            "config --apply": odd * 1,
            "restart": 1,
            random.choice(("defrag", "defrag --compact", "defrag --quota 5GiB")): 1.5,
            "renew-certs": bool(site.tls) * (3 if site.tls != "ordinary" else 1),
            "scale-up": (site.spare and size == site.members) * 8,
            f"replace-member {name}": (size >= 3) * 2,
            f"remove-member {name}": (size >= 3) * 0.7,
            "health --remediate": (size >= 3) * 1,
            random.choice(LOOKING): 2.5,
        }

    def _edit_by_hand(self):
        host, random, operator = self.random.choice(self._members()), self.random, self.operator
        writers = [c for name, c in operator.world.neighbours.items() if "v2 writer" in name and c.active]
        edit = random.choice(
            ["comment", "setting", "restart", "CRLF", "machine", *["retire"] * 3 * len(writers)]
        )
        if edit == "comment" or host.role == "embedded":
            file = host.master_config if host.master_config.exists() else host.etcd_config
            file.write_text(f"{file.read_text()}# looked at on Tuesday\n")
            done = f"adds a comment to {file.name} on {host.name}"
        elif edit == "setting":
            host.etcd_config.write_text(f"{host.etcd_config.read_text()}ETCD_MAX_WALS=7\n")
            done = f"sets max-wals on {host.name}, with no restart"
        elif edit == "restart":
            host.stop()
            self.lab.start_member(host)
            operator.judge.require_writable()
            done = f"restarts etcd on {host.name}"
        elif edit == "CRLF":
            text = self.lab.cluster_file.read_text(encoding="utf-8-sig")
            self.lab.cluster_file.write_text(text, encoding="utf-8-sig", newline="\r\n")
            done = "saves the cluster file with CRLF and a BOM"
        elif edit == "machine":
            for journal in self.lab.folder.glob("state/journal*"):
                journal.unlink()
            done = "goes on from a machine that has no journal"
        else:
            (writer := random.choice(writers)).stop()
            with editing(self.lab) as document:
                policies = document["migration"].get("prefixes", [])
                others = [p for p in policies if p["prefix"] != f"/{writer.name}"]
                document["migration"]["prefixes"] = [*others, {"prefix": f"/{writer.name}", "policy": "copy"}]
            done = f"stops the writer of /{writer.name}, and lets its keys move"
        operator.story.append(f"the operator {done}")
