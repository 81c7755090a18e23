import pytest

from tests.harness.packages import packages_in


@pytest.fixture
def packages(tmp_path):
    with packages_in(tmp_path / "site") as installed:
        yield installed
