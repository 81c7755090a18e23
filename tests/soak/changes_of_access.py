"""Changes of who may log in, and what clients do to their leases."""

from dataclasses import replace

from tests.soak.clients import Writer
from tests.soak.traits import why_impossible
from tests.soak.wire import ANONYMOUS
from tests.soak.wrongs import Wrong, answering_members

_PASSWORD = "ETCDLIFT_ETCD_PASSWORD"
_TRAIT = {frozenset({2}): "v2", frozenset({3}): "v3", frozenset({2, 3}): "both"}


def closable_apis(operator):
    """Returns each set of APIs for which auth can be turned on now."""
    world = operator.world
    url = answering_members(operator)[0].client_url
    still_open = {2, 3} - world.logins.on
    if world.logins.admits(url, 2, ANONYMOUS) is None:
        still_open.discard(2)
    if world.site.profile == "patroni" and world.listed[0].api == 3:  # it would lose its lease meanwhile
        still_open.discard(3)
    today = replace(world.site, release=world.wire.release(url))
    return [
        apis
        for apis in _TRAIT
        if apis <= still_open and not why_impossible(replace(today, auth=_TRAIT[apis | world.logins.on]))
    ]


def _keep_password_from_etcdlift(operator, known):
    """etcdlift goes on with the password that it has `known`, until its advice asks for the right one."""
    logins = operator.world.logins

    def repair():
        logins.go_back_to(logins.access)
        return f"sets {_PASSWORD}"

    logins.env.pop(_PASSWORD, None)
    logins.env |= known
    operator.unrepaired.append(Wrong(repair, _PASSWORD))


def turn_auth_on(operator, random):
    logins = operator.world.logins
    apis = random.choice(closable_apis(operator))
    known = dict(logins.env)
    logins.turn_on(apis)
    if not known and random.random() < 0.5:
        _keep_password_from_etcdlift(operator, known)
    return f"auth is turned on for {_TRAIT[apis]}"


def change_password(operator, random):
    logins = operator.world.logins
    known = dict(logins.env)
    logins.change_password()
    if random.random() < 0.5:
        _keep_password_from_etcdlift(operator, known)
    return "the passwords are changed"


def revoke_role(operator, random):
    operator.world.logins.revoke_role()
    return "a user loses a role"


def writers_on_v3(operator):
    return [client for client in operator.world.listed if isinstance(client, Writer) and client.api == 3]


def revoke_lease(operator, random):
    key = random.choice(writers_on_v3(operator)).revoke_lease()
    return key and f"a client revokes the lease of {key!r}"


def take_lease_over(operator, random):
    key = random.choice(writers_on_v3(operator)).take_over_lease()
    return key and f"a client writes {key!r} on its lease, and keeps that alive"
