"""Reads and checks certificates that were made elsewhere, from FOLDER/HOST/ROLE.crt and ROLE.key."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from etcdlift.base import BadFile, Refused, some
from etcdlift.cluster import Findings, Member
from etcdlift.cluster.access import has_no_users
from etcdlift.cluster.checks import ROTATE_BY_HAND
from etcdlift.etcd.config.admission import CERTIFICATE_USERS, admission
from etcdlift.operations.certificates import successors
from etcdlift.operations.certificates.go_x509 import UNTRUSTED, Certificate, chain_faults, read_certificates
from etcdlift.operations.certificates.held import Held, Holder
from etcdlift.operations.certificates.successors import Replacement, authorities_of, only_in
from etcdlift.operations.certificates.tls_rules import CERTIFICATES
from etcdlift.spec.formats.text_file import MAX_BYTES


def read_supplied(
    folder: Path, holders: Sequence[Holder], unreached: Collection[str | None], findings: Findings
) -> list[Replacement]:
    """Returns a replacement for each file in the folder that differs from the host's."""
    everything = [held for holder in holders for held in holder.held]
    places = {folder / held.host / f"{held.roles[0]}.crt": held for held in everything}
    given = set(folder.glob("*/*.crt"))
    wanted = some([place.relative_to(folder) for place in places])
    if not given & places.keys():
        raise Refused(f"{folder} holds no certificate to install", advice=f"name them {wanted}")
    others = given - places.keys()
    if unused := [path for path in others if path.stem != "ca" and path.parent.name not in unreached]:
        what = f"{some(unused)} would not be installed"
        advice = f"take them out of the folder, or name them {wanted}"
        findings.fail("unused-certificates", what, advice=advice, waivable=True)
    read = (replacement_from(place, held) for place, held in places.items() if place in given)
    made = [one for one in read if one.text != one.old.text]
    _require_shared_keys_to_fit(everything, made)
    earliest = successors.slowest_clock(holders)
    members = {holder.member.name: holder.member for holder in holders}
    for one in made:
        check_supplied(one, authorities_of(holders), earliest, findings)
        _check_name(one, members[one.old.host], findings)
    return made


def replacement_from(place: Path, held: Held) -> Replacement:
    """Returns the certificate at `place`, with the key beside it unless the host's key fits."""
    pem = _read(place)
    key_place = place.with_suffix(".key")
    try:
        text = pem.decode()
        public = read_certificates(pem)[0].parsed.public_key()
    except ValueError:
        raise BadFile(str(place), None, "this is no certificate in PEM form") from None
    if "PRIVATE KEY" in text:  # a certificate's file is often readable by all
        raise BadFile(str(place), None, "it holds a private key", advice=f"move that to {key_place}")
    if public == held.leaf.parsed.public_key() and held.key_path != held.path:
        return Replacement(held, text)
    key = _read(key_place, f"{place.name} needs its key beside it, unless it is for the key on the host")
    try:
        fits = load_pem_private_key(key, password=None).public_key() == public
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise BadFile(str(key_place), None, "this is no key in PEM form without a passphrase") from None
    if not fits:
        raise BadFile(str(key_place), None, f"this is not the key of {place.name}")
    if held.key_path == held.path:
        return Replacement(held, f"{text.rstrip()}\n{key.decode(errors='replace')}")
    return Replacement(held, text, key)


def _read(path: Path, advice: str = "") -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES)
    except OSError as error:
        raise Refused(f"could not read {path}: {error.strerror}", advice=advice) from None


def _require_shared_keys_to_fit(everything: Sequence[Held], made: Sequence[Replacement]) -> None:
    after = {held: held.leaf for held in everything} | {one.old: one.leaf for one in made}
    for one in made:
        for held, leaf in after.items():
            shares = (held.host, held.key_path) == (one.old.host, one.old.key_path)
            if shares and leaf.parsed.public_key() != one.leaf.parsed.public_key():
                what = f"{held.path} and {one.old.path} share {held.key_path}, but would need different keys"
                raise Refused(what, host=held.host, advice="make both certificates for one key")


def check_supplied(
    one: Replacement, authorities: Sequence[Certificate], earliest: datetime, findings: Findings
) -> None:
    """Adds a finding for each way in which the new certificate may not do what the old one does."""
    old = one.old
    new = one.leaf
    now = datetime.now(UTC)
    name = f"the new {old.path}"
    start = new.parsed.not_valid_before_utc
    if new.expiry <= now or start > earliest:
        what = f"{name} is valid only from {start:%Y-%m-%d %H:%M} to {new.expiry:%Y-%m-%d %H:%M} UTC"
        findings.fail(CERTIFICATES, what, old.host, advice="issue it again, or set the hosts' clocks")
    for ca in successors.issuers(one.chain, authorities):
        if ca.expiry <= now:
            findings.fail(CERTIFICATES, successors.ca_expiry(ca, now), old.host, advice=ROTATE_BY_HAND)
    anchors = [ca for ca in successors.issuers(old.chain, authorities) if ca in authorities]
    if anchors and UNTRUSTED in chain_faults(one.chain, anchors, "serverAuth", successors.NEWEST):
        what = f"{name} is not from {anchors[-1].common_name!r}, the CA of the old one"
        advice = "have that CA issue it, and put any intermediate CA after it in the file"
        findings.fail(CERTIFICATES, what, old.host, advice=advice, waivable=True)
    lost = only_in(old.leaf, new)
    if not old.is_served:
        lost = [each for each in lost if each != "serverAuth"]
    if lost:
        what = f"{name} lacks {', '.join(lost)}, which the old one has"
        findings.fail(CERTIFICATES, what, old.host, advice="issue it again with that", waivable=True)


def _check_name(one: Replacement, member: Member, findings: Findings) -> None:
    """Fails if the certificate gets another CN, where etcd may take that for a user's name."""
    old = one.old.leaf.common_name
    new = one.leaf.common_name
    takes_cn = admission(member.launch.settings, member.launch.installed).takes_cn_as_user
    if old != new and takes_cn and not has_no_users(member):
        what = f"the new {one.old.path} has the CN {new!r} in place of {old!r}, and so names another user"
        findings.fail(CERTIFICATE_USERS, what, member.name, advice="issue it with the old CN", waivable=True)
