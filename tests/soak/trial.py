"""Runs an operator on a site, and tells what happened if the judge or the test objects."""

import shutil
import traceback
from contextlib import contextmanager

import pytest

from tests.soak.judge import Guilty
from tests.soak.operator import Operator
from tests.soak.pairs import KEPT
from tests.soak.site import built


@contextmanager
def trial(site, make_lab, killer, random, name, replay):
    with built(site, make_lab) as world:
        operator = Operator(world, killer, random)
        try:
            yield operator
            if operator.faults:
                raise Guilty("; ".join(operator.faults))
        except Exception as error:
            logs = _keep_logs(world.lab, KEPT / name.replace(" ", "-"))
            cause = str(error) if isinstance(error, AssertionError) and str(error) else traceback.format_exc()
            story = [f"  {number}. {line}" for number, line in enumerate(operator.story, 1)]
            lines = [f"{name}: {cause}", f"The site: {site}", *story, f"Replay: {replay}", f"Logs: {logs}"]
            (logs / "story").write_text("\n".join(lines))
            raise pytest.fail.Exception("\n".join(lines), pytrace=False) from None


def _keep_logs(lab, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(lab.folder / "commands", folder)
    for file in [lab.cluster_file, *lab.folder.glob("state/journal*")]:
        shutil.copy(file, folder)
    for host in lab.all_hosts:
        shutil.copytree(host.root / "var/log", folder / host.name)
    return folder
