"""The demo: a lab, the upgrade, its report, and nothing else left behind."""

import os
import shutil
import signal
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from etcdlift.base import LiftError, Refused, Release
from etcdlift.cli.running import run_flow
from etcdlift.lab import Lab, LabOptions
from etcdlift.report.console import TerminalOperator
from etcdlift.report.result import Result
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.load import load_cluster

_LAB = LabOptions(profile="openshift", keys=3000, controller_lease_ttl=0, tied_to_parent=True)


def demo(args: Namespace) -> Result:
    """Starts a lab, upgrades it or serves it, and removes it again."""
    to = args.to
    ui = args.ui
    if to and ui:
        raise Refused("--to does not go with --ui", advice="give `to` in the UI when you start the run")
    if to:
        Release.parse(to)
    with ExitStack() as stack:
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
        stack.callback(signal.signal, signal.SIGTERM, before)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="etcdlift-demo-")))
        if "PREFECT_HOME" not in os.environ:  # keeps the lab out of the user's own Prefect database
            os.environ["PREFECT_HOME"] = str(folder / "prefect")
        say = TerminalOperator().say
        say(f"Starting a lab: {_LAB.members} etcd {_LAB.etcd} members with {_LAB.keys} OpenShift keys on v2.")
        lab = stack.enter_context(Lab.up(folder / "lab", _LAB))
        if to or ui:
            say("Fetching the later releases of etcd.")
            for lacking in lab.offer_later_minors():
                say(f"Not on offer: {lacking}")
        say("Starting Prefect.")
        if ui:
            from etcdlift.cli.serving import serve

            result = serve([str(lab.cluster_file)], "Run `lab upgrade`, and Resume it to approve its plan. ")
            for report in sorted(load_cluster(lab.cluster_file).local_dir.glob("reports/*")):
                if kept := _keep_report(report):
                    result.summary += f"\nA report of the lab is now {kept}"
            return result
        try:
            result = run_flow("upgrade", str(lab.cluster_file), to=to, approved=True, verbose=args.verbose)
        except LiftError as error:
            error.advice = "the lab is gone; `etcdlift lab up DIR` makes one that stays"
            if kept := _keep_report(error.details.pop("report", None)):
                error.details["report"] = kept
                error.advice += f". The report is now {kept}"
            raise
        result.report = _keep_report(result.report)
        if result.report:
            result.summary += f"\nThe lab is gone. Its report is now {result.report}"
        return result


def _keep_report(report: object) -> str | None:
    """Copies a report out of the lab, and returns its new path if it has one."""
    if not report:
        return None
    folder = ClusterSpec(name="demo").local_dir / "reports"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(str(report), folder))
    except OSError as error:
        TerminalOperator().say(f"The report goes with the lab: {error}")
        return None
