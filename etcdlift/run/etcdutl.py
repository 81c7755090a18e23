"""Finds the program that restores snapshots. From 3.6 on that is etcdutl, which some images lack."""

import posixpath
from shlex import join, quote

from etcdlift.base import Refused
from etcdlift.cluster import Member
from etcdlift.etcd.gates import Series, name_of

NEEDED_SINCE: Series = (3, 6)


def find_etcdutl(member: Member, series: Series) -> str | None:
    """Returns an etcdutl of this minor on the host. Another minor's may write data that etcd cannot read."""
    beside = posixpath.join(posixpath.dirname(member.launch.etcdctl), "etcdutl")
    places = join(filter(None, (member.spec.etcdutl, beside)))
    staged = f"{quote(member.spec.state_dir)}/binaries/*/etcdutl"
    script = f"""for tool in {places} "$(command -v etcdutl)" {staged}; do
  case $("$tool" version 2>/dev/null) in *"version: {name_of(series)}."*) echo "$tool"; break;; esac
done"""
    return member.host.run(script, "look for etcdutl").text or None


def lacks_etcdutl(member: Member) -> bool:
    series = member.launch.installed.series
    return series >= NEEDED_SINCE and not find_etcdutl(member, series)


def no_etcdutl(member: Member, series: Series) -> Refused:
    minor = name_of(series)
    return Refused(
        f"the host has no etcdutl {minor}, without which etcd {minor} can be neither backed up nor restored",
        host=member.name,
        advice=f"put one there, and name it as `etcd.etcdutl`; or offer a {minor} that has it under "
        "`binaries`, from which the next backup takes it",
    )


def require_etcdutl(member: Member, series: Series) -> str:
    if tool := find_etcdutl(member, series):
        return tool
    raise no_etcdutl(member, series)


def restore_tool(member: Member) -> str:
    """Returns the command that has `snapshot restore`."""
    series = member.launch.installed.series
    tool = require_etcdutl(member, series) if series >= NEEDED_SINCE else member.launch.etcdctl
    return f"env -i ETCDCTL_API=3 {quote(tool)}"
