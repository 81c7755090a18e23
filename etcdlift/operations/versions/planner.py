"""Plans the hops from the running releases to a target. Nothing here touches a host."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from etcdlift.base import Refused, Release
from etcdlift.cluster.too_old import TooOld
from etcdlift.etcd import gates
from etcdlift.etcd.gates import Series, name_of


@dataclass(frozen=True)
class Target:
    """What `--to` asks for: a minor, or an exact release."""

    series: Series
    exact: Release | None = None

    @classmethod
    def parse(cls, text: str) -> "Target":
        # Stricter than a version that etcd reports: "3.5.x" or "3.6.0-rc.1" must not pass for another.
        if not re.fullmatch(r"v?\d{1,4}\.\d{1,4}(\.\d{1,6})?", text.strip(), re.ASCII):
            advice = "write a minor such as 3.4, or a release such as 3.4.16"
            raise Refused(f"{text!r} is not a target", advice=advice)
        release = Release.parse(text)
        return cls(release.series, release if text.count(".") == 2 else None)

    def __str__(self) -> str:
        return str(self.exact or name_of(self.series))


@dataclass(frozen=True)
class Situation:
    running: Mapping[str, Release]  # by host
    auth: bool = False
    v2_served: bool = False  # the v2 API answers now, from the v2 store or emulated on v3
    v2_stored: bool = False  # v2 keys, users or roles exist, migrated or not
    v2_stays: bool = False  # a prefix or a fence stays on v2
    waived: Collection[str] = ()
    purges: bool = False  # the run purges v2 before it leaves 3.5


@dataclass(frozen=True)
class Hop:
    source: Release  # the oldest release running when the hop begins
    release: Release
    hosts: tuple[str, ...]  # the members that it moves
    keep_v2: bool
    reason: str
    warnings: tuple[str, ...] = ()

    @property
    def minor(self) -> str:
        return name_of(self.release.series)

    @property
    def raises_cluster_version(self) -> bool:
        return self.source.series != self.release.series

    def arrives_at(self, series: Series) -> bool:
        return self.source.series < series == self.release.series

    def __str__(self) -> str:
        return f"{self.source} to {self.release}"


@dataclass(frozen=True)
class Need:
    """A minor on the way, of which no fitting release is on offer."""

    floor: Release
    exact: Release | None = None

    @property
    def choices(self) -> list[Release]:
        """The releases that would do, newest first, as far as etcdlift knows of them."""
        newest = max(gates.LATEST_KNOWN[self.floor.series], self.floor)
        patches = (newest._replace(patch=patch) for patch in range(newest.patch, self.floor.patch - 1, -1))
        return [self.exact] if self.exact else [one for one in patches if not gates.corruption(one)]

    def __str__(self) -> str:
        minor = name_of(self.floor.series)
        return str(self.exact or (f"{self.floor} or a later {minor}" if self.floor.patch else minor))


class _Missing(Refused):
    need: Need


def plan(situation: Situation, target: Target | None, available: Collection[Release]) -> list[Hop]:
    """Returns the hops to `target`. With none, only those that finish a cluster left between two minors."""
    try:
        return _hops(situation, target, available)
    except _Missing as refusal:
        if further := needs(situation, target, available)[1:]:
            refusal.what += f"; after that it needs {', and '.join(map(str, further))}"
        raise Refused(refusal.what, advice=refusal.advice) from None


def needs(situation: Situation, target: Target | None, available: Collection[Release]) -> list[Need]:
    """Returns all that is missing on the way. Raises Refused if a gate would shut it all the same."""
    found: list[Need] = []
    while True:
        try:
            _hops(situation, target, {*available, *(need.choices[0] for need in found)})
        except _Missing as refusal:
            found.append(refusal.need)
        else:
            return found


def _hops(situation: Situation, target: Target | None, available: Collection[Release]) -> list[Hop]:
    running = dict(situation.running)
    oldest = min(running.values())
    newest = max(running.values())
    _check_running(running)
    if target is None:
        if oldest.series == newest.series:
            return []
        target = Target(newest.series, newest if newest in available else None)
    _check_target(target, newest)
    _check_v2(situation, target, oldest)

    keep_v2 = situation.v2_served and (situation.v2_stays or situation.v2_stored or situation.purges)
    hops = []
    for minor in range(oldest.minor, target.series[1] + 1):
        choice = _choose((3, minor), replace(situation, running=running), target, available, oldest)
        if choice is None:
            continue
        release, reason = choice
        behind = tuple(host for host, now in running.items() if now < release)
        source = min(running.values())
        warnings = _warnings(source, release, situation.auth)
        hops.append(Hop(source, release, behind, keep_v2 and release < gates.V2_GONE, reason, warnings))
        running |= dict.fromkeys(behind, release)
    return hops


def _check_running(running: Mapping[str, Release]) -> None:
    for host, release in running.items():
        if release < gates.OLDEST:
            raise TooOld(release, host)
        if release.series > gates.NEWEST:
            raise Refused(
                f"etcd {release} is newer than {name_of(gates.NEWEST)}, the last minor that etcdlift knows",
                host=host,
                advice="install a newer etcdlift",
            )
    if max(running.values()).minor - min(running.values()).minor > 1:
        listing = ", ".join(f"{host} runs {release}" for host, release in running.items())
        raise Refused(
            f"the members are more than one minor apart: {listing}",
            advice="put the newest members back, so that no more than two neighbouring minors run",
        )


def _check_target(target: Target, newest: Release) -> None:
    if target.series > gates.NEWEST:
        raise Refused(
            f"etcdlift knows the way to {name_of(gates.NEWEST)} and no further, so not to {target}",
            advice=f"give `--to {name_of(gates.NEWEST)}`, or install a newer etcdlift",
        )
    if target.series < newest.series or (target.exact and target.exact < newest):
        advice = "undo an upgrade with `etcdlift rollback`"
        if target.series < newest.series:
            advice += f"; once every member has run {name_of(newest.series)}, older binaries no longer start"
            advice += f": {gates.downgrade_advice(newest.series)}"
        raise Refused(f"{target} is older than {newest}, which already runs", advice=advice)
    if target.exact and (why := gates.corruption(target.exact)):
        advice = f"choose a later patch, or `--to {name_of(target.series)}`"
        raise Refused(f"etcd {target.exact} {why}", advice=advice)


def _check_v2(situation: Situation, target: Target, oldest: Release) -> None:
    if not oldest.series < gates.V2_GONE <= target.series:
        return
    is_below = oldest.series < (3, 5)
    if situation.v2_stays:
        first = "go `--to 3.5`, " if is_below else ""
        raise Refused(
            "etcd 3.6 has no v2 API, and a prefix or a fence stays on v2",
            advice=f"{first}move the last v2 client and its prefix, run `etcdlift purge-v2`, "
            f"then go `--to {target}`",
        )
    if situation.v2_stored and not situation.purges:
        first = "go `--to 3.5`" if is_below else "run `etcdlift upgrade`"
        raise Refused(
            "etcd 3.6 does not start on stored v2 data, and this cluster has some",
            advice="add --purge-v2 to delete it on the way, once it has moved to v3. Or, to keep it a while: "
            f"{first}, which migrates it first; run `etcdlift purge-v2`; "
            f"then go `--to {target}`",
        )


def _choose(
    series: Series, situation: Situation, target: Target, available: Collection[Release], start: Release
) -> tuple[Release, str] | None:
    """Returns the release of this minor to move to and why, or None if the members may stay as they are.

    `situation` is that after the earlier hops, and `start` the oldest release that runs before them.
    """
    oldest = min(situation.running.values())
    last = series == target.series
    arriving = oldest.series < series
    present = max((now for now in situation.running.values() if now.series == series), default=None)
    if arriving and series == (3, 5) and situation.auth and not present:
        first = "go `--to 3.4`; " if start.series < (3, 4) else ""
        raise Refused(
            "etcd rules out a rolling upgrade from 3.4 to 3.5 while auth is on: the log's format changed",
            advice=f"{first}shut out untrusted clients, run `etcdctl auth disable`, "
            f"go `--to {target}`, and enable auth again",
        )
    leases = situation.auth and gates.AUTH_LEASES not in situation.waived
    needed = None if last else gates.needed_to_leave(series, auth_with_leases=leases)
    if not (arriving or last or (needed and oldest < needed[0])):
        return None

    # A member ahead of the others is never moved back, and sets no floor for a patch that is only passed.
    floor = needed[0] if needed else Release(*series)
    if present and last:
        floor = max(floor, present)
    fitting = [r for r in available if r.series == series and r >= floor and not gates.corruption(r)]
    if last and target.exact:
        if oldest == target.exact:
            return None
        fitting = [release for release in fitting if release == target.exact]
    elif last and not arriving and max(fitting, default=oldest) == oldest:
        return None
    if not fitting:
        raise _missing(Need(floor, target.exact if last else None), target, needed, available)

    if arriving and present:
        return max(fitting), "finishes a cluster that was left mixed"
    if needed and not arriving:
        return max(fitting), f"{needed[0]} or later must come first: {needed[1]}"
    return max(fitting), "the target" if last else "no minor can be skipped"


def _missing(
    need: Need, target: Target, needed: tuple[Release, str] | None, available: Collection[Release]
) -> _Missing:
    what = f"the way needs etcd {need}"
    if needed:
        what += f" ({needed[1]})"
    offered = [
        f"{release} (refused: it {why})" if (why := gates.corruption(release)) else str(release)
        for release in sorted(available)
    ]
    advice = f"run `etcdlift binaries CLUSTER --to {target}`, or add them to the source under `binaries`"
    if needed and need.floor.series == (3, 2):
        advice += f"; if the cluster has no leases, you may waive `{gates.AUTH_LEASES}`"
    refusal = _Missing(f"{what}, and `binaries` offers {', '.join(offered) or 'none'}", advice=advice)
    refusal.need = need
    return refusal


def _warnings(oldest: Release, release: Release, auth: bool) -> tuple[str, ...]:
    found = [f"{release}: {defect}" for defect in gates.defects(release)]
    if why := gates.corruption(oldest):
        found.append(f"{oldest}, which runs now, {why}")
    if auth and (oldest.series, release.series) == ((3, 4), (3, 5)):
        found.append("auth is on while 3.4 and 3.5 are mixed: change no user or role until this hop is done")
    if release.series > gates.NEWEST_TESTED:
        found.append(
            f"etcdlift has never been run against {name_of(release.series)} binaries as upstream builds "
            "them, so run `etcdlift rehearse` first"
        )
    return tuple(found)
