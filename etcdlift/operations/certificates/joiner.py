"""A new host's certificates: issuing those that it lacks, and whether it and the members will accept them."""

from collections.abc import Callable, Mapping, Sequence

from etcdlift.base import Refused
from etcdlift.cluster import Findings, Member
from etcdlift.etcd.build import Build
from etcdlift.etcd.tls_files import is_file_setting
from etcdlift.etcd.urls import as_address, urls_in
from etcdlift.hosts import Host, files, network
from etcdlift.operations.certificates import tls_facts, tls_rules
from etcdlift.operations.certificates.go_x509 import UNTRUSTED
from etcdlift.operations.certificates.signing import CaKeys
from etcdlift.operations.certificates.tls_rules import CA_FLAGS, CLIENT, PEER, MemberTls


def missing_files(
    host: Host,
    settings: Mapping[str, str],
    names: Sequence[str],
    read_template: Callable[[str], bytes],
    keys: CaKeys,
) -> dict[str, bytes]:
    """Returns, by path, the content for each TLS file that `settings` name and the host lacks.

    CAs and CRLs come from `read_template`, by their setting. Certificates are issued for `names`.
    """
    paths = {flag: path for flag, path in settings.items() if is_file_setting(flag)}
    absent = {path for path in set(paths.values()) if not files.exists(host, path)}
    made: dict[str, bytes] = {}
    for flag, path in paths.items():
        if flag.endswith(("ca-file", "crl-file")) and path in absent:
            made[path] = read_template(flag)
        if not flag.endswith("cert-file"):
            continue
        key_path = paths[flag.replace("cert-file", "key-file")]
        if path not in absent:
            if key_path in absent:  # etcdlift writes the key first, so this is the operator's certificate
                raise Refused(f"{path} has no key", host=host.name, advice=f"put it at {key_path}")
            continue
        side = PEER if flag.startswith(PEER) else CLIENT
        signers = []
        if ca_flag := next((side + name for name in CA_FLAGS if side + name in paths), None):
            trusted = tls_facts.certificate_file(host.name, paths[ca_flag], read_template(ca_flag))
            signers = list(filter(None, map(keys.authority, trusted.certificates)))
        if not signers:
            what = f"there is no {path}, and no usable key of the cluster's CA was found to issue it with"
            raise Refused(
                keys.explain(what),
                host=host.name,
                advice=f"put a certificate for {', '.join(names)} there and its key at {key_path}, "
                "or name the CA's key in `etcd.ca_key`",
            )
        common_name = settings.get(f"{side}cert-allowed-cn", settings["name"]).split(",")[0]
        allowed = settings.get(f"{side or 'client-'}cert-allowed-hostname", "").split(",")
        longest_lived = max(signers, key=lambda signer: signer.cert.not_valid_after_utc)
        pair = longest_lived.issue(common_name, filter(None, [*names, *allowed]))
        made |= {key_path: pair.key, path: pair.cert}
    return made


def source_addresses(host: Host, urls: Sequence[str]) -> list[str]:
    """Returns the addresses from which the host dials the https URLs. Its certificate must cover them."""
    hosts = tls_rules.https_hosts(urls)
    targets = set(filter(as_address, hosts))
    if names := set(hosts) - targets:
        targets.update(*map(network.look_up(host, None, names).addresses_of, names))
    return sorted(filter(None, (network.route_source(host, address) for address in targets)))


def planned_tls(host: Host, settings: Mapping[str, str], new_files: Mapping[str, bytes]) -> MemberTls:
    """Returns the facts that a host will have once it is installed with these settings and files."""
    found = tls_facts.certificate_files(host, settings, new_files)
    return MemberTls(host.name, tuple(urls_in(settings, "initial-advertise-peer-urls")), settings, found)


def require_accepted(
    joiner: MemberTls, build: Build, members: Sequence[Member], waived: Sequence[str]
) -> None:
    """Raises Refused if the joiner's build or a member's would reject a certificate of the other.

    Which CA is trusted, and the address that a peer connects from, are left to the trial connections.
    Those cannot show what only Go rejects, since etcdlift makes them.
    """
    if not tls_rules.https_hosts(joiner.peer_urls):
        return
    facts = [joiner, *tls_facts.read_members(members)]
    problems = tls_rules.peer_problems(facts, {joiner.host: build})
    by_members = tls_rules.peer_problems(facts, tls_facts.installed_builds(members))
    problems += [problem for problem in by_members if problem.host == joiner.host]
    problems = [problem for problem in dict.fromkeys(problems) if problem.fault != UNTRUSTED]
    findings = Findings(waived)
    tls_rules.report_peer_problems(findings, problems, facts, joiner.host)
    findings.require_none()
