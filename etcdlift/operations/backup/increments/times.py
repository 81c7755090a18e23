"""Reads the time that an operator has typed. One that could mean two instants is refused."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from etcdlift.base import Refused, printable
from etcdlift.spec.base import parse_duration

_FORMS = "write it like '2027-01-09 02:00:00 UTC', 2027-01-09T03:00+01:00, '15m ago' or @1799460000"
_DATE_AND_TIME = re.compile(
    r"(?P<local>\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d([.,]\d+)?)?|\d{8}T\d{6})"
    r" ?(?P<offset>[+-]\d\d(:?\d\d)?)? ?(?P<zone>[A-Z][\w/+-]*)?",
    re.IGNORECASE | re.ASCII,
)


def parse_time(typed: str, zone: str | None, now: float) -> float:
    """Returns the seconds since 1970. `zone` is that of the cluster file, or None to check only the form."""
    text = " ".join(typed.strip().strip("'\"").split())
    moment = None
    with suppress(ValueError, OverflowError):
        if text.lower().endswith(" ago"):
            moment = now - parse_duration(text[: -len(" ago")].replace(" ", ""))
        elif re.fullmatch(r"@\d+(\.\d+)?|\d{10}(\.\d+)?", text):
            moment = float(text.lstrip("@"))
        elif found := _DATE_AND_TIME.fullmatch(text):
            if not (zone or found["offset"] or found["zone"]):
                return datetime.fromisoformat(found["local"].upper()).timestamp()
            moment = _zoned(found, zone or "")
    if moment is None:
        raise Refused(f"{printable(typed[:60])!r} is not a date and time", advice=_FORMS)
    if moment > now:
        raise Refused(f"{printable(text[:60])!r} is in the future", advice="check the date and the time zone")
    return moment


def _zoned(found: re.Match[str], default: str) -> float:
    local = found["local"].upper()
    name = found["zone"] or ""
    if found["offset"]:  # which Go's logs follow with the zone's name
        return datetime.fromisoformat(local + found["offset"]).timestamp()
    naive = datetime.fromisoformat(local)
    zone = _zone(name or default)
    instants = {naive.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    advice = "add its offset, as in +01:00, or write it in UTC and add UTC"
    if len(instants) > 1:
        raise Refused(f"{local} comes twice or never in {zone}, since the clocks change then", advice=advice)
    (moment,) = instants
    if not name and moment != naive.timestamp():
        what = f"{local} may be in this machine's time zone or in {default}, that of `schedules.timezone`"
        raise Refused(what, advice=advice)
    return moment


def _zone(name: str) -> tzinfo:
    if name.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if "/" in name:  # a short name such as CET or IST says neither the country nor the season
        with suppress(LookupError, ValueError, OSError):
            return ZoneInfo(name)
    advice = "give an offset such as +01:00, a name such as Europe/Berlin, or UTC"
    raise Refused(f"{printable(name[:60])!r} names no single time zone", advice=advice)
