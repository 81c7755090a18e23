"""What the wheel holds besides code."""

import pytest

from tests.harness.wheel import ROOT

pytestmark = pytest.mark.slow


def test_the_wheel_is_typed_and_has_no_link_into_the_checkout(installed):
    package = installed.site / "etcdlift"
    for name in ("py.typed", "spec/cluster.schema.json", "flows/upgrade.py", "prefect.yaml"):
        assert (package / name).is_file()
    assert [path for path in package.rglob("*") if path.is_symlink()] == []


def test_the_installed_program_prints_the_deployment_file(installed):
    assert installed.lift("deployments").stdout == (ROOT / "deployments/prefect.yaml").read_text()
