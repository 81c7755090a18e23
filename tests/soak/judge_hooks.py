"""Judges the calls of a site's hooks, as the hooks themselves have noted them."""

from tests.soak.judge_base import Guilty

_RUN_NONE = ("status", "verify", "plan", "preflight", "v2-usage", "metrics", "backup", "rehearse")
_LEAVE_NONE_DUE = ("upgrade", "rollback", "restore", "restart", "externalize", "replace-member")


def _subject(call):
    return call.member or "the outage"


def _is_before(call):
    return call.hook.startswith("before")


def still_due(calls):
    """Returns what has had its "before", and no "after" that succeeded."""
    last = {}
    for call in calls:
        earlier = last.get(_subject(call))
        if _is_before(call) and earlier and _is_before(earlier):
            raise Guilty(f"`{call}` has run twice, with no after between")
        last[_subject(call)] = call
    return [subject for subject, call in last.items() if _is_before(call) or call.status]


def require_pairs(calls, words, status, excused):
    """Takes all the calls so far."""
    if stray := [call for call in calls if call.command in _RUN_NONE]:
        raise Guilty(f"`{stray[0].command}` has run a hook")
    due = still_due(calls)
    if due and status == 0 and words[0] in _LEAVE_NONE_DUE and not (excused or "--dry-run" in words):
        raise Guilty(f"exit status 0, although the after of {due[0]} is still due")


def require_failures_heeded(calls, status, output):
    """Takes the calls of one attempt that no mishap has struck."""
    for call, following in zip(calls, [*calls[1:], None], strict=False):
        if call.status and not _is_before(call) and status == 0:
            raise Guilty(f"exit status 0, although `{call}` has failed")
        if not (call.status and _is_before(call)) or "This recovery goes on" in output:
            continue
        if status == 0:
            raise Guilty(f"exit status 0, although `{call}` has failed")
        if not following or _subject(following) != _subject(call) or following.outcome != "failed":
            raise Guilty(f"the failed `{call}` is not followed by its after")
        if stopped := set(following.down.split()) - set(call.down.split()):
            raise Guilty(f"{', '.join(sorted(stopped))} is down after the failed `{call}`")
