import pytest

from tests.harness.auth import move_with_auth

pytestmark = pytest.mark.live


@pytest.mark.usefixtures("short_watch")
def test_a_cluster_with_auth_moves_only_into_a_guarded_store(make_lab, lift, monkeypatch):
    move_with_auth(make_lab(members=1, tls=False, keys=20), lift, monkeypatch)
