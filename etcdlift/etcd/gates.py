"""What is known about etcd's releases: which may be run, and what each minor demands first."""

from etcdlift.base import Release

Series = tuple[int, int]

OLDEST: Series = (3, 1)
NEWEST: Series = (3, 7)
NEWEST_TESTED: Series = (3, 5)
V2_OFF_BY_DEFAULT: Series = (3, 4)
V2_GONE: Series = (3, 6)
ROLLING_DOWNGRADE: Series = (3, 6)  # the first that etcd's downgrade API can leave
# Before it, a member that learns from a snapshot that auth is on takes no token, and as leader lets no
# lease expire, until its next start. Upstream mended that in steps, so this is a safe bound.
AUTH_FROM_SNAPSHOT = (3, 5, 6)

_LATEST = ("3.1.20", "3.2.32", "3.3.27", "3.4.42", "3.5.33", "3.6.14", "3.7.1")
LATEST_KNOWN = {release.series: release for release in map(Release.parse, _LATEST)}

AUTH_LEASES = "auth-leases"  # the two gates that can be waived
TARGET_CORRUPTS = "target-corrupts"

_NEVER_INSTALLED = (
    ((3, 2, 0), (3, 2, 0), "corrupts its index when it restores a snapshot"),
    ((3, 3, 21), (3, 3, 21), "can panic as it starts, since it validates its log wrongly"),
    ((3, 4, 8), (3, 4, 8), "can panic as it starts, since it validates its log wrongly"),
    ((3, 5, 0), (3, 5, 2), "can lose committed writes when a member is killed under load"),
)

_SAVED_INDEX = ((3, 3, 21), (3, 4, 8))
_SAFE_DEFRAG = ((3, 4, 38), (3, 5, 23), (3, 6, 5))

# Each defect with the first release of each minor that is free of it.
_DEFECTS = (
    ("a shutdown can purge a log file that is still needed", ((3, 2, 28), (3, 3, 18), (3, 4, 4))),
    ("defragmenting can corrupt the database", ((3, 2, 29), (3, 3, 19), (3, 4, 4))),
    ("an unsaved consistent index can corrupt data", _SAVED_INDEX),
    ("it is below upstream's minimum for production", ((3, 4, 22), (3, 5, 6))),
    ("a crash during compaction can set the revision back", ((3, 4, 32), (3, 5, 14))),
    ("defragmenting while receiving a snapshot can corrupt data", _SAFE_DEFRAG),
)


def name_of(series: Series) -> str:
    """Returns a minor version as text, such as "3.4"."""
    return f"{series[0]}.{series[1]}"


def corruption(release: Release) -> str | None:
    """Returns why the release must never be installed, if it must not."""
    return next((why for first, last, why in _NEVER_INSTALLED if first <= release <= last), None)


def first_without_corruption(release: Release) -> Release | None:
    """Returns the next release that is fit to stay on, if this one can corrupt data in ordinary use."""
    if fix := _missing_fix(release, _SAVED_INDEX):
        return Release(fix.major, fix.minor, fix.patch + 1)  # the fix itself is never installed
    return None


def defects(release: Release) -> list[str]:
    """Returns known defects that are worth a warning, each with the release that ends it."""
    found = [f"{what} (until {fix})" for what, fixes in _DEFECTS if (fix := _missing_fix(release, fixes))]
    if (3, 6, 0) <= release < (3, 6, 4):  # older minors never had it
        found.append("a start can fail while it replays a learner's promotion (until 3.6.4)")
    return found


def _missing_fix(release: Release, fixes: tuple[tuple[int, int, int], ...]) -> Release | None:
    """Returns the fix for the release's minor, or else for the next one, unless the release has it."""
    fix = next((Release(*fix) for fix in fixes if fix[:2] >= release.series), None)
    return fix if fix and release < fix else None


def defragments_safely(release: Release) -> bool:
    """Returns whether a running member of this release has no known defect in defragmenting itself."""
    return all(release >= fix for fix in _SAFE_DEFRAG if fix[:2] <= max(release.series, (3, 4)))


def demands_private_directories(release: Release) -> bool:
    """Returns whether the release starts only if its directories have mode 0700. Later ones just warn."""
    return (3, 3, 23) <= release <= (3, 3, 24) or (3, 4, 10) <= release <= (3, 4, 12)


def refuses_v2_auth_directories(release: Release) -> bool:
    """Returns whether the release takes the empty directories of v2 auth for v2 data."""
    return (3, 6, 0) <= release <= (3, 6, 2)


def wants_login_for_leases(release: Release) -> bool:
    """Returns whether, with auth on, the release lists members and renews leases only after a login."""
    return (3, 4, 42) <= release < (3, 5) or (3, 5, 28) <= release < (3, 6) or release >= (3, 6, 9)


def needed_to_leave(series: Series, *, auth_with_leases: bool) -> tuple[Release, str] | None:
    """Returns the oldest patch that every member must run before the next minor, and why."""
    if series == (3, 2) and auth_with_leases:
        return Release(3, 2, 31), "with auth on, expiring leases make older members diverge from 3.3"
    if series == (3, 5):
        return Release(3, 5, 32), "older patches leave membership records that stop 3.6"
    if series == (3, 6):
        return Release(3, 6, 11), "3.7 cannot join older patches"
    return None


def downgrade_advice(series: Series) -> str:
    """Returns advice on how to go back once the cluster version has risen to `series`."""
    restore = "undo that upgrade with `etcdlift rollback --keep-writes`, or restore the backup from before it"
    if series == (3, 5):
        return f"{restore}, or downgrade by hand to 3.4.32 or later with --next-cluster-version-compatible"
    if series >= (3, 6):
        return f"{restore}, or downgrade by hand with `etcdctl downgrade`"
    return restore
