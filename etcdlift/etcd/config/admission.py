"""Whom a member's client port lets in, as its settings and its release decide."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

from etcdlift.base import Release
from etcdlift.spec.formats.spelling import is_true

# The checks. Each is waived by its own name.
OPEN_PORT = "open-port"
CLIENT_CERTIFICATES = "client-certificates"
CERTIFICATE_USERS = "certificate-users"
PASSWORDS = "passwords"

_TAKES_CN_SINCE = {"v2": (3, 1), "v3": (3, 2)}


class Demand(IntEnum):
    """How many of a member's client URLs demand a certificate."""

    NONE = 0
    SOME = 1  # those with https, beside others with http
    ALL = 2


@dataclass(frozen=True)
class Admission:
    demanding_urls: Demand
    takes_cn_as_user: frozenset[str]  # the APIs in which a certificate logs its holder in
    ignores_passwords: bool  # in v3, of a client that has a certificate

    @property
    def demands_certificates(self) -> bool:
        return self.demanding_urls == Demand.ALL


def demands_certificates(settings: Mapping[str, str], side: str, release: Release) -> bool:
    """Returns whether a TLS port turns away those with no certificate. `side` is "" or "peer-"."""
    if is_true(settings.get(f"{side}client-cert-auth")):
        return True
    return (f"{side}trusted-ca-file" if release >= (3, 4) else f"{side}ca-file") in settings


def admission(settings: Mapping[str, str], release: Release) -> Admission:
    """Returns what a member with these settings demands of its clients on that release."""
    urls = settings.get("listen-client-urls", "http://") + settings.get("listen-client-http-urls", "")
    has_tls = "cert-file" in settings
    takes_cn = has_tls and is_true(settings.get("client-cert-auth"))
    demand = Demand.NONE
    if has_tls and demands_certificates(settings, "", release):
        demand = Demand.SOME if "http://" in urls else Demand.ALL
    return Admission(
        demand,
        frozenset(api for api, since in _TAKES_CN_SINCE.items() if takes_cn and release >= since),
        takes_cn and release.series == (3, 2),
    )


def admission_changes(
    before: Admission, after: Admission, auth_on: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yields the check and the words for each change. `auth_on` are the APIs whose auth is on."""
    if after.demanding_urls < before.demanding_urls:
        yield OPEN_PORT, "lets in clients that have no certificate"
    if after.demanding_urls > before.demanding_urls:
        yield CLIENT_CERTIFICATES, "turns away clients that have no certificate"
    if "v3" in auth_on and after.ignores_passwords and not before.ignores_passwords:
        yield PASSWORDS, "takes a certificate's CN for the user, and ignores the client's password"
    elif (after.takes_cn_as_user - before.takes_cn_as_user).intersection(auth_on):
        yield CERTIFICATE_USERS, "lets a certificate log in as the user that its CN names, with no password"
    if (before.takes_cn_as_user - after.takes_cn_as_user).intersection(auth_on):
        yield CERTIFICATE_USERS, "locks out the clients that log in by their certificate's CN"
