"""The `binaries` command: it names the releases on the way, and fetches those that are missing."""

import re
from dataclasses import dataclass
from typing import Annotated

from etcdlift.base import LiftError, Refused, Release, Transient, counted, each, some
from etcdlift.cluster import Cluster, Member
from etcdlift.cluster.converge import running_release
from etcdlift.etcd import gates
from etcdlift.operations.operation import Operation, Option
from etcdlift.operations.versions import images, planner, sources
from etcdlift.operations.versions.planner import Need, Situation, Target
from etcdlift.operations.versions.upstream import SUMS, UPSTREAM, Mirror
from etcdlift.report.outcome import Lines, Table
from etcdlift.report.result import Result

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64le", "s390x": "s390x"}


@dataclass(frozen=True)
class ReleaseOnTheWay:
    release: str
    state: str  # on offer, fetched or missing
    url: str | None = None  # unless it was on offer
    sha256: str | None = None  # of one that was fetched


class BinariesResult(Result):
    """It is `ok` if no release on the way is missing."""

    releases: list[ReleaseOnTheWay] | None = None
    folder: str | None = None  # where `upgrade` looks, if the source is a folder


@dataclass(frozen=True)
class BinariesOperation(Operation[BinariesResult]):
    """Names the etcd releases on the way, and fetches and checks those that are missing."""

    NAME = "binaries"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Find the releases"

    to: Annotated[str, Option("The etcd to end on: a minor such as 3.4, or an exact release.", "V")]
    mirror: Annotated[
        str | None, Option("An address with upstream's layout, in the place of upstream's own.", "URL")
    ] = None
    only_list: Annotated[
        bool, Option("Fetch nothing, and print what to bring to a closed-off machine.", flags=("--list",))
    ] = False

    def check(self) -> None:
        Target.parse(self.to)
        if self.mirror is not None and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", self.mirror):
            advice = "give an http or https address with no password and no query"
            raise Refused("--mirror is not a plain URL", advice=advice)

    def look(self, cluster: Cluster) -> BinariesResult:
        cluster.require_hosts()
        source = cluster.spec.binaries
        target = Target.parse(self.to)
        is_folder = not (source.url or source.image or source.install)
        folder = sources.folder_of(source.folder)
        offered = set[Release]() if is_folder and not folder.exists() else images.on_offer(cluster, target)
        situation = _situation(cluster)
        needs = planner.needs(situation, target, offered) or _newer_patch(situation, target, offered)
        mirror = Mirror(self.mirror or UPSTREAM, _architecture(cluster))
        found: dict[Release, ReleaseOnTheWay] = {}
        for need in needs:
            release = need.choices[0]
            found[release] = ReleaseOnTheWay(str(release), "missing", mirror.url_of(release))
        for need in needs if is_folder and not self.only_list else ():
            try:
                release, digest = mirror.fetch(need, source)
            except Transient as error:
                to_bring = ", and ".join(str(one.url) for one in found.values() if one.state == "missing")
                advice = f"give --mirror; or bring {to_bring}, and put each into {folder}"
                raise LiftError(error.what, advice=advice) from None
            del found[need.choices[0]]
            found[release] = ReleaseOnTheWay(str(release), "fetched", mirror.url_of(release), digest)
            cluster.observer.say(f"Fetched etcd {release}.")
        way = [hop.release for hop in planner.plan(situation, target, {*offered, *found})]
        releases = [found.get(release) or ReleaseOnTheWay(str(release), "on offer") for release in way]
        return _with_words(
            BinariesResult(releases=releases, folder=str(folder) if is_folder else None), self.to
        )


def _situation(cluster: Cluster) -> Situation:
    """v2 is left out of it: `plan` says what must become of that, and no release depends on it."""
    members = cluster.members
    running = dict(zip((member.name for member in members), each(running_release, members), strict=True))
    return Situation(running, auth=members[0].api.v3.auth_enabled(), waived=cluster.spec.waive)


def _newer_patch(situation: Situation, target: Target, offered: set[Release]) -> list[Need]:
    """A cluster that is on the target's minor lacks nothing, but it was asked to go to a later patch."""
    newest = max(situation.running.values())
    if (
        planner.plan(situation, target, offered)
        or target.exact
        or newest >= gates.LATEST_KNOWN[target.series]
    ):
        return []
    return [Need(newest._replace(patch=newest.patch + 1))]


def _architecture(cluster: Cluster) -> str:
    def ask(member: Member) -> str:
        return member.host.run("uname -m", "ask for the processor").text

    found = set(each(ask, cluster.members))
    if len(found) > 1 or not found <= _ARCHITECTURES.keys():
        what = f"upstream has no one build for the etcd hosts' processors: {some(found)}"
        raise Refused(what, advice="use `binaries.install` or `binaries.image`")
    return _ARCHITECTURES[found.pop()]


def _with_words(result: BinariesResult, to: str) -> BinariesResult:
    releases = result.releases or []
    if releases:
        result.parts.append(
            Table("The way", ("etcd", "State"), [(one.release, one.state) for one in releases])
        )
    missing = [one for one in releases if one.state == "missing"]
    result.ok = not missing
    if not missing:
        result.summary = f"Every release on the way is on offer. Next: `etcdlift plan CLUSTER --to {to}`."
        result.summary = result.summary if releases else "The cluster needs no other release."
    elif result.folder:
        result.parts.append(Lines("To bring", [str(one.url) for one in missing], "lead", verbatim=True))
        result.summary = f"Check {counted(len(missing), 'tarball')} against the {SUMS} beside each, "
        result.summary += f"and put them into {result.folder}."
    else:
        names = ", ".join(one.release for one in missing)
        result.summary = (
            f"Add {names} to the source under `binaries`. Only a folder is filled by this command."
        )
    return result
