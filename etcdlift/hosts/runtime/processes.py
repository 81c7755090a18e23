"""Finds etcd's process on a host, and reads its command line, environment and open files."""

from dataclasses import dataclass
from shlex import quote

from etcdlift.hosts import Host
from etcdlift.hosts.files import Answer
from etcdlift.spec.formats.spelling import split_pairs
from etcdlift.spec.hosts import EtcdHost

# Moves $pid down to etcd, since the manager's process may be a wrapper.
DESCEND = """while test -n "$pid" && test "$pid" != 0; do
  next=
  for p in $pid; do
    comm=; { read -r comm < /proc/$p/comm || :; } 2>/dev/null
    case $comm in etcd|etcd[0-9]*|etcd-[v0-9]*) pid=$p; break 2;; esac
    next="$next$(grep -ls "^PPid:.$p$" /proc/[0-9]*/status | cut -d/ -f3 | tr '\\n' ' ')"
  done
  pid=$next
done
"""
_SEARCH = """pid=; binary=$(readlink -f "$binary")
for p in $(grep -ls '^etcd' /proc/[0-9]*/comm | cut -d/ -f3); do
  case $(readlink /proc/$p/exe) in "$binary"|"$binary (deleted)") ;; *) continue;; esac
  grep -qsF -- "$scratch" /proc/$p/cmdline /proc/$p/environ || pid="$pid$p "
done
case $pid in *" "?*) pid=;; esac; pid=${pid% }
"""
DESCRIBE = """if test -n "$pid" && test "$pid" != 0 && exe=$(readlink /proc/$pid/exe); then
  say pid "$pid"; say exe "${exe% (deleted)}"; say cwd "$(readlink /proc/$pid/cwd)"
  cat /proc/$pid/cmdline | emit cmdline; grep -az '^ETCD_' /proc/$pid/environ | emit environ
fi
"""


@dataclass(frozen=True)
class Process:
    """A running etcd. `variables` holds only those that begin with ETCD_."""

    pid: int
    program: str
    folder: str
    arguments: tuple[str, ...]
    variables: dict[str, str]


def process_in(answer: Answer) -> Process | None:
    """Returns the process that `DESCRIBE` emitted, if there was one."""
    if not answer["cmdline"]:
        return None
    arguments = answer["cmdline"].removesuffix("\0").split("\0")[1:]
    variables = split_pairs(answer["environ"].split("\0"))
    return Process(int(answer["pid"]), answer["exe"], answer["cwd"], tuple(arguments), variables)


def etcd_under(host: Host, pid: int) -> Process | None:
    """Returns the etcd that is this process or a descendant of it."""
    return process_in(Answer(host, f"pid={pid}\n{DESCEND}{DESCRIBE}", "look at etcd's process"))


def etcd_running(host: Host, spec: EtcdHost) -> Process | None:
    """Returns the process that runs the host's etcd program, if only one does. Scratch etcds are ignored."""
    binary = quote(spec.binary) if spec.binary else "$(command -v etcd)"
    script = f"binary={binary}; scratch={quote(spec.state_dir + '/')}\n{_SEARCH}{DESCRIBE}"
    return process_in(Answer(host, script, "look at etcd's process"))


def files_open_elsewhere(host: Host, pid: int, data_dir: str, wal_dir: str) -> list[str]:
    """Returns the v3 file and WAL segments that the process has open, and that are not in these directories.

    Files are compared by identity, since the process may see other paths than the host does.
    """
    script = f"""find /proc/{pid}/fd \\( -lname '*/db' -o -lname '*.wal' \\) 2>/dev/null |
while read -r fd; do
  path=$(readlink "$fd")
  case $path in
    */db) own={quote(data_dir)}/member/snap/db;; *.wal) own={quote(wal_dir)}/${{path##*/}};; *) continue;;
  esac
  test "$fd" -ef "$own" || test "$(readlink "$fd")" != "$path" || printf '%s\\0' "$path"
done | emit paths"""
    paths = Answer(host, script, "list the files that etcd has open")["paths"]
    return sorted(filter(None, paths.split("\0")))
