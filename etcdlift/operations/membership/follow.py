"""Clients follow a member that moves: their configs are edited, and those that would be left are found."""

import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from etcdlift.base import BadFile, LiftError, attempt_each, each, some
from etcdlift.cluster import Client, Cluster, FileEdit, Findings, Member
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.v2_traffic import Caller, callers
from etcdlift.etcd.urls import is_loopback
from etcdlift.operations.membership.client_urls import Departure, DropEtcdUrls, require_reaches, with_urls
from etcdlift.operations.membership.patroni_urls import PatroniFiles, Redirect, with_addresses_of
from etcdlift.operations.usage import rules
from etcdlift.run.client_restart import restart_client
from etcdlift.run.run import Run

LAST_ENDPOINT = "last-endpoint"
CONNECTED = "connected-clients"
_LOOKS = 6  # at the other members, half a second apart, for a client that takes them in turn
_OVERRIDES = re.compile(r"^[^#\r\n]*--etcd[-_]servers[-_]overrides[= ]+\S+", re.MULTILINE)
_URL = re.compile(r"https?://[\w.:\[\]-]+")


class MoveEtcdUrls(DropEtcdUrls):
    KIND = "move-etcd-urls"
    WORDS = "the new address of a member in a client's config"

    @classmethod
    def of(cls, run: Run, client: Client, edits: Sequence[FileEdit]) -> Self:
        change = super().of(run, client, edits)
        change.key = client.application.name  # a host may be a client of two applications
        return change


@dataclass(frozen=True)
class Following:
    """What becomes of one listed client."""

    client: Client
    edits: list[FileEdit]
    url: str  # that it gets in the place of the leaving member's
    knows_only_leaver: bool  # before the edits
    # After the edits
    stale: list[str]  # its URLs that lead to the leaving member
    is_stranded: bool  # one of its settings names no other member
    is_direct: bool  # its URLs are known, and each is one member's own

    def apply(self, run: Run) -> bool:
        """Edits the client's files, and restarts it if it ran. Returns whether anything was to do."""
        client = self.client
        if not (self.edits or _awaits_restart(run, client)):
            return False
        require_reaches(client, [self.url])
        restart_client(run, client, MoveEtcdUrls, self.edits)
        return True


def _awaits_restart(run: Run, client: Client) -> bool:
    """Returns whether a killed attempt may have edited the client's files, and not restarted it."""
    return bool(run.unfinished(MoveEtcdUrls, client.name, client.application.name))


def plan_following(
    cluster: Cluster, client: Client, departure: Departure, url: str, *, as_it_runs: bool = False
) -> Following:
    """Plans that the client gets `url` for each URL of the leaving member. `as_it_runs` plans no edit."""
    before = _urls_and_edits(client, str, as_it_runs)[0]
    named = [one for group in before for one in group]
    resolve = departure.resolver(client, named)

    def is_gone(one: str) -> bool:
        return one != url and departure.is_gone(one, client.name, resolve)

    def is_direct(one: str) -> bool:
        on_etcd_host = any(host.name == client.name for host in cluster.spec.etcd_hosts)
        return one == url or departure.is_staying(one, on_etcd_host, resolve)

    def needs_leaver(groups: list[list[str]]) -> bool:
        """A URL of no member does not count, since it may be that of one that has moved before."""
        return any(any(map(is_gone, group)) and not any(map(is_direct, group)) for group in groups)

    after = before
    edits: list[FileEdit] = []
    if not as_it_runs:
        after, edits = _urls_and_edits(client, lambda one: url if is_gone(one) else one, False)
    urls = [one for group in after for one in group]
    stale = list(filter(is_gone, urls))
    all_direct = bool(after) and all(after) and all(map(is_direct, urls))
    return Following(client, edits, url, needs_leaver(before), stale, needs_leaver(after), all_direct)


def _urls_and_edits(
    client: Client, redirect: Redirect, as_it_runs: bool
) -> tuple[list[list[str]], list[FileEdit]]:
    """Returns the URLs of each setting once the edits are made, and the edits."""
    config = client.config()
    if not (config and client.config_path):
        return [], []
    if client.application.profile == "patroni":
        found = PatroniFiles(client)
        if as_it_runs or not found.can_be_paused:
            return found.urls(running=True), []
        return found.urls(redirect), found.edits(redirect)
    groups: list[list[str]] = []

    def new_list(old: list[str]) -> list[str]:
        groups.append(list(dict.fromkeys(map(redirect, old))))
        return old if list(map(redirect, old)) == old else groups[-1]

    def redirect_overrides(line: re.Match[str]) -> str:
        flags, _, value = line[0].rpartition("overrides")
        groups.extend(list(map(redirect, _URL.findall(one))) for one in value.split(","))
        return f"{flags}overrides{_URL.sub(lambda url: redirect(url[0]), value)}"

    if (text := with_urls(config, client.application.profile, new_list)) is None:
        return _read_only_urls(client), []
    text = _OVERRIDES.sub(redirect_overrides, text)
    if text == config.text or not any(groups):
        return groups, []
    return groups, [FileEdit(client.host, client.config_path, config.text, text)]


def _read_only_urls(client: Client) -> list[list[str]]:
    config = client.config()
    try:
        found = client.profile.endpoints(config) if config and client.profile.endpoints else []
    except BadFile:  # they are not written out, so only its connections can show where they lead
        return []
    return [list(group.urls) for group in found]


def plan_all(
    run: Run, departure: Departure, url: str, findings: Findings, *, serving: bool, as_they_run: bool = False
) -> list[Following]:
    """Plans for each client that can be read. While the member is `serving`, none may be left without it."""

    def plan(client: Client) -> Following:
        return plan_following(run.cluster, client, departure, url, as_it_runs=as_they_run)

    planned = []
    for client, found in zip(run.clients, attempt_each(plan, run.clients), strict=True):
        advice = f"give it the URLs of the members that stay ({', '.join(departure.staying_urls) or url})"
        if isinstance(found, LiftError):
            what = f"it may know no other member than this one: {found.what}"
        else:
            planned.append(found)
            if not found.is_stranded:
                continue
            what = f"it knows no member but {some(found.stale)}, in a place that etcdlift cannot edit"
            if client.application.profile == "patroni":
                advice = f"move its etcd addresses into its YAML, or name their `env_file`, or {advice}"
        if serving:
            findings.fail(LAST_ENDPOINT, what, client.name, advice=f"{advice}, and restart it", waivable=True)
        else:
            findings.warn(LAST_ENDPOINT, what, client.name, f"{advice}, and restart it")
    return planned


def hosts_that_follow(planned: Sequence[Following]) -> set[str]:
    indirect = {one.client.name for one in planned if not one.is_direct}
    return {one.client.name for one in planned} - indirect


def check_connected(
    cluster: Cluster, leaver: Member, staying: Sequence[Member], followers: set[str], findings: Findings
) -> None:
    """Fails for an address that is connected to the leaving member alone, and is on no host that follows."""
    waived = rules.waived_addresses(CONNECTED, cluster.spec.waive)
    strangers = rules.strangers(callers(leaver, cluster.spec), followers, waived)
    alone = {caller.address for caller in strangers}
    for look in range(_LOOKS if alone and staying else 0):
        time.sleep(0.5 if look else 0)
        elsewhere = each(lambda member: callers(member, cluster.spec), staying)
        alone = only_here(alone, [caller for found in elsewhere for caller in found], leaver.name)
        if not alone:
            break
    if alone:
        what = f"these addresses are connected to it and to no other member: {some(alone)}"
        advice = (
            "list that client, or give it another member's URL; "
            f"if it finds the others by itself, add {rules.waivers_for(CONNECTED, alone)} to `waive`"
        )
        findings.fail(CONNECTED, what, leaver.name, advice=advice, waivable=True)
    if others := {caller.address for caller in strangers} - alone:
        what = (
            f"these addresses are connected to it, and etcdlift does not edit their configs: {some(others)}"
        )
        findings.warn(CONNECTED, what, leaver.name, "give those clients the new URL before another move")


def only_here(addresses: Collection[str], elsewhere: Sequence[Caller], leaver: str) -> set[str]:
    """Returns the addresses that no other member has a connection from.

    A loopback address means the leaver's own host, which the other members know by its other addresses.
    """
    from_its_host = any(leaver in caller.hosts for caller in elsewhere)
    remote = {caller.address for caller in elsewhere if not is_loopback(caller.address)}
    return {one for one in addresses if not (from_its_host if is_loopback(one) else one in remote)}


def left_to_operator(planned: Sequence[Following], old: str) -> list[str]:
    """Returns a line for each client whose way to etcd may still count on the old host."""
    return [
        f"{one.client.name}: put {one.url} in the place of {some(one.stale) if one.stale else old} "
        + ("in its config" if one.stale else "wherever its config, a proxy or the DNS still has that")
        for one in planned
        if not one.is_direct
    ]


def diverted(run: Run, planned: Sequence[Following], departure: Departure) -> list[Following]:
    """Plans that those who know only the leaving member get a member that stays, in place of the new one."""
    lonely = [
        one.client
        for one in planned
        if (one.knows_only_leaver and one.edits) or _awaits_restart(run, one.client)
    ]
    urls = departure.staying_urls[:1]
    return [plan_following(run.cluster, client, departure, url) for client in lonely for url in urls]


def with_present_urls(client: Client, now: ConfigFile, then: str) -> str:
    """Returns an older text of a client's config with today's etcd addresses, which may have moved."""
    profile = client.application.profile
    older = replace(now, text=then)
    if profile == "patroni":
        return with_addresses_of(now, older)
    present: list[str] = []

    def note(urls: list[str]) -> list[str]:
        present.extend(urls)
        return urls

    with_urls(now, profile, note)
    text = with_urls(older, profile, lambda urls: list(dict.fromkeys(present)) or urls) or then
    if overrides := _OVERRIDES.search(now.text):
        value = overrides[0].rpartition("overrides")[2]
        return _OVERRIDES.sub(lambda line: f"{line[0].rpartition('overrides')[0]}overrides{value}", text)
    return text
