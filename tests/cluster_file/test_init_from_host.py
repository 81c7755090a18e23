"""The pure parts of `init --host`. tests/systemd/test_first_hour.py has the command itself."""

import pytest

from etcdlift.base import Refused
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.inventory.from_host import from_host, hosts_of

FIRST = ListedMember(1, "a", ("https://192.0.2.1:2380",))


@pytest.mark.parametrize(
    ("name", "urls", "entry"),
    [
        ("b", ["https://192.0.2.2:2380"], {"name": "b", "address": "192.0.2.2"}),
        ("b.example.com", ["https://b.example.com:2380"], {"name": "b.example.com"}),
        ("", ["https://[2001:db8::2]:2380"], {"name": "2001:db8::2"}),
        ("$(reboot)", ["http://localhost:2380", "http://192.0.2.2:2380"], {"name": "192.0.2.2"}),
    ],
)
def test_another_member_is_listed_at_its_peer_urls_host(name, urls, entry):
    hosts = hosts_of([FIRST, ListedMember(2, name, tuple(urls))], "alias")
    assert hosts == [{"name": "a", "address": "alias"}, entry]


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:2380", "http://localhost:2380", "http://0.0.0.0:2380", "http://["]
)
def test_a_loopback_url_never_leads_to_the_control_machine(url):
    with pytest.raises(Refused, match="its host is not known"):
        hosts_of([FIRST, ListedMember(2, "b", (url,))], "alias")


@pytest.mark.parametrize(
    "login", ["", "me:hunter2@etcd1", "etcd1 etcd2", "-oProxyCommand=x", "etcd1:99999", "-x"]
)
def test_a_bad_host_is_refused_before_any_connection(login):
    with pytest.raises(Refused) as refusal:
        from_host(login, "prod", None, None)
    assert "hunter2" not in str(refusal.value)
    assert refusal.value.host is None
