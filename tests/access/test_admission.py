import pytest

from etcdlift.base import Release
from etcdlift.etcd.config.admission import admission, admission_changes
from etcdlift.etcd.config.rules import Target, converge

TLS = {"cert-file": "/s", "listen-client-urls": "https://0.0.0.0:2379"}
OLD = TLS | {"ca-file": "/c"}
TRUSTING = TLS | {"trusted-ca-file": "/c"}
BY_NAME = TRUSTING | {"client-cert-auth": "true"}


@pytest.mark.parametrize(
    ("before", "after", "auth_on", "checks"),
    [
        ((OLD, 2), (BY_NAME, 2), [], []),
        ((OLD, 2), (BY_NAME, 2), ["v3"], ["passwords"]),
        ((OLD, 2), (BY_NAME, 2), ["v2"], ["certificate-users"]),
        ((OLD, 3), (BY_NAME, 3), ["v3"], ["certificate-users"]),
        ((BY_NAME, 3), (OLD, 3), ["v3"], ["certificate-users"]),
        ((BY_NAME, 1), (BY_NAME, 2), ["v3"], ["passwords"]),
        ((BY_NAME, 1), (BY_NAME, 2), ["v2"], []),
        ((BY_NAME, 2), (BY_NAME, 3), ["v2", "v3"], []),
        ((OLD, 3), (OLD, 4), [], ["open-port"]),
        ((OLD, 3), (TRUSTING, 3), [], ["open-port"]),
        ((OLD, 3), (OLD | {"listen-client-urls": "https://a:1,http://a:2"}, 3), [], ["open-port"]),
        ((TRUSTING, 3), (TRUSTING, 4), [], ["client-certificates"]),
        ((TRUSTING | {"listen-client-urls": "https://a:1,http://a:2"}, 3), None, [], ["client-certificates"]),
        ((TLS, 3), (TLS, 4), ["v3"], []),
    ],
)
def test_each_change_of_who_is_let_in_has_its_check(before, after, auth_on, checks):
    sides = (admission(settings, Release(3, minor)) for settings, minor in (before, after or (before[0], 4)))
    assert [check for check, _ in admission_changes(*sides, auth_on)] == checks


@pytest.mark.parametrize("minor", range(1, 8))
@pytest.mark.parametrize("settings", [OLD, OLD | TRUSTING, OLD | {"client-cert-auth": "false"}, TLS])
def test_a_conversion_lets_in_the_same_clients_on_every_release(settings, minor):
    converted = converge(settings, Target(Release(3, minor))).settings
    assert admission(converted, Release(3, minor)) == admission(settings, Release(3, 1))
