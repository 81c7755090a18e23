"""How the shared layers treat an operation's runs. They ask its policy, and never its name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """What is special about an operation. The defaults are the strictest."""

    # Beside other runs
    starts_beside_open_run: bool = False  # it is a way out of a half-done run
    is_frequent: bool = False  # a scheduled run does not wait for the lock, and leaves no report if idle
    is_routine: bool = False  # it changes no key, so a rollback passes over its finished runs
    is_repair: bool = False  # it cannot be undone, so a rollback passes over it
    needs_no_majority: bool = False  # the lock and the journal are those of its target `host` alone

    # What it does
    only_copies: bool = False  # it takes the lock, and changes nothing in the cluster
    only_restarts: bool = False  # it restarts members, and leaves v2 as it is
    migrates: bool = False  # it moves the clients from v2 to v3
    undoes_runs: bool = False
    restores_backup: bool = False

    # Its backup
    relies_on_backup: bool = False  # it passes a point after which only its backup leads back
    checks_store_later: bool = False  # in its preflight, or once it knows that it takes a backup
    destroys_no_write: bool = False  # so a resumed run may keep a backup that lacks the latest writes

    # What the opening tolerates
    tolerates_odd_member: bool = False  # one whose data differs from the majority's
    tolerates_unlisted_member: bool = False  # one on no listed host
    tolerates_stray_host: bool = False  # a listed host that is no member
    tolerates_joined_hosts: bool = False  # those that have joined, but are still under `etcd.new_hosts`
    tolerates_closed_api: bool = False  # it may begin a journal before etcd can be asked for its id

    @property
    def goes_back(self) -> bool:
        """Whether the cluster may end on older data than it began with."""
        return self.undoes_runs or self.restores_backup


POLICIES: dict[str, Policy] = {}  # by name; each operation adds its own as it is imported
