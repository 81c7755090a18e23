"""What preflight makes of a cancel and of a fault that may pass, and the exit status of a failed result."""

import pytest

from etcdlift.base import Refused, Stopped, Transient, Unreachable
from etcdlift.cluster import Findings
from etcdlift.operations.result import CheckedResult


def findings_after(*errors):
    def look(error):
        raise error

    findings = Findings()
    findings.attempt_each("check", look, errors)
    return findings


def test_a_cancel_is_no_finding():
    with pytest.raises(Stopped):
        findings_after(Refused("wrong", advice="mend it"), Stopped("as asked"))


@pytest.mark.parametrize(
    ("errors", "is_retried"),
    [
        ([Unreachable("SSH failed")], True),
        ([Unreachable("SSH failed"), Transient("no leader")], True),
        ([Unreachable("SSH failed"), Refused("wrong", advice="mend it")], False),
    ],
)
def test_preflight_is_tried_again_only_if_every_fault_may_pass(errors, is_retried):
    with pytest.raises(Refused, match="SSH failed") as raised:
        findings_after(*errors).require_none()
    assert isinstance(raised.value, Transient) == is_retried


def test_a_result_keeps_the_exit_status_of_its_first_failure():
    result = CheckedResult()
    result.add_findings(Findings())
    assert result.ok
    result.add_findings(findings_after(Refused("no", advice="wait")))
    assert (result.ok, result.failure_status) == (False, 2)

    result = CheckedResult(ok=False, failure_status=1)
    result.add_findings(findings_after(Refused("no", advice="wait")))
    assert (result.ok, result.failure_status) == (False, 1)
