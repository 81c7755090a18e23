"""A new host's certificates: issuing those that it lacks, and whether it and the members will accept them."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

from etcdlift.base import Refused, each
from etcdlift.cluster import Cluster, Findings, Member
from etcdlift.etcd.build import Build
from etcdlift.etcd.go_x509 import UNTRUSTED, as_address
from etcdlift.hosts import Host, files, network
from etcdlift.operations.certificates import tls_rules
from etcdlift.operations.certificates.tls_facts import (
    certificate_file,
    certificate_files,
    installed_build,
    read_members,
)
from etcdlift.operations.certificates.tls_rules import MemberTls, report_peer_problems
from etcdlift.operations.membership.signing import find_keys
from etcdlift.operations.membership.template import Template, host_of, is_file_setting, urls_in


def missing_files(
    cluster: Cluster, host: Host, template: Template, settings: Mapping[str, str], names: Sequence[str]
) -> dict[str, bytes]:
    """Returns, by path, the content for each file that `settings` name and the host lacks."""
    paths = {flag: path for flag, path in settings.items() if is_file_setting(flag)}
    absent = {path for path in set(paths.values()) if not files.exists(host, path)}
    made: dict[str, bytes] = {}
    for flag, path in paths.items():
        if flag.endswith(("ca-file", "crl-file")) and path in absent:
            made[path] = template.read(flag)
    keys = cache(partial(find_keys, cluster, template.ca_places))
    for flag, path in paths.items():
        if not flag.endswith("cert-file"):
            continue
        key_path = paths[flag.replace("cert-file", "key-file")]
        if path not in absent:  # the key is written first, so a certificate without one is not ours
            if key_path in absent:
                raise Refused(f"{path} has no key", host=host.name, advice=f"put it at {key_path}")
            continue
        side = "peer-" if flag.startswith("peer-") else ""
        ca_flag = next((each for each in (f"{side}trusted-ca-file", f"{side}ca-file") if each in paths), None)
        trusted = certificate_file(host.name, paths[ca_flag], template.read(ca_flag)) if ca_flag else None
        signers = [(ca, key) for ca in (trusted.certificates if trusted else ()) if (key := keys().of(ca))]
        if not signers:
            what = f"there is no {path}, and no usable key of the cluster's CA was found to issue it with"
            raise Refused(
                "; ".join([what, *keys().obstacles]),
                host=host.name,
                advice=f"put a certificate for {', '.join(names)} there and its key at {key_path}, "
                "or name the CA's key in `etcd.ca_key`",
            )
        common_name = settings.get(f"{side}cert-allowed-cn", settings["name"]).split(",")[0]
        allowed = settings.get(f"{side or 'client-'}cert-allowed-hostname", "").split(",")
        ca, key = max(signers, key=lambda signer: signer[0].expiry)
        pair = key.issue(ca, common_name, filter(None, [*names, *allowed]))
        made |= {key_path: pair.key, path: pair.cert}
    return made


def source_addresses(host: Host, urls: Sequence[str]) -> list[str]:
    """Returns the addresses from which the host dials those URLs. Its peer certificate must cover them."""
    targets = {name for name in map(host_of, urls) if as_address(name)}
    if names := {name for name in map(host_of, urls) if not as_address(name)}:
        targets = targets.union(*map(network.look_up(host, None, names).addresses_of, names))
    return sorted(filter(None, (network.route_source(host, address) for address in targets)))


def planned_tls(host: Host, settings: Mapping[str, str], new_files: Mapping[str, bytes]) -> MemberTls:
    """Returns the facts that a host will have once it is installed with these settings and files."""
    found = certificate_files(host.name, settings, lambda path: new_files.get(path) or files.read(host, path))
    return MemberTls(host.name, tuple(urls_in(settings, "initial-advertise-peer-urls")), settings, found)


def require_accepted(
    joiner: MemberTls, build: Build, members: Sequence[Member], waived: Sequence[str]
) -> None:
    """Raises Refused if the joiner's build or a member's would reject a certificate of the other.

    Which CA is trusted, and the address that a peer connects from, are left to the trial connections in
    `connectivity`. Those cannot show what only Go rejects, since we make them ourselves.
    """
    if not any(url.startswith("https://") for url in joiner.peer_urls):
        return
    facts = [joiner, *read_members(members)]
    builds = dict(zip((m.name for m in members), each(installed_build, members), strict=True))
    by_joiner = tls_rules.peer_problems(facts, {joiner.host: build})
    by_members = [
        problem for problem in tls_rules.peer_problems(facts, builds) if problem.host == joiner.host
    ]
    findings = Findings(waived)
    problems = [problem for problem in dict.fromkeys(by_joiner + by_members) if problem.fault != UNTRUSTED]
    report_peer_problems(findings, problems, facts, joiner.host)
    findings.require_none()
