"""TEMPORARY: use `findings.parts`, `findings.summary` and `result.add_findings`."""

from etcdlift.cluster import Findings
from etcdlift.report.outcome import Outcome


def findings_outcome(findings: Findings) -> Outcome:
    data = findings.to_json()
    return Outcome(findings.summary, not findings.errors, data, findings.parts, failure_status=2)
