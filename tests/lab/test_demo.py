"""The demo, from an installed wheel and outside the checkout."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_the_demo_upgrades_a_lab_and_leaves_only_its_report(installed, tmp_path, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")
    env = {name: value for name, value in installed.env.items() if not name.startswith("PREFECT_")}
    env |= {"XDG_STATE_HOME": str(tmp_path / "state"), "TMPDIR": str(scratch)}
    done = installed.lift("demo", env=env)
    report = Path(re.search(r"Its report is now (.*)", done.stdout)[1]).read_text()
    for shown in (done.stdout, report):
        assert "/openshift.io/leases/controllers" in shown and "storage-backend" in shown
    assert "Done: upgrade of lab" in report and "Clients down" in report
    assert list(scratch.iterdir()) == []
