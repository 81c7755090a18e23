"""Finds etcd's programs and their release: on the host, or else in etcd's image.

An image's programs are copied out of it, so that they run while its container is stopped, and need no shell.
"""

import posixpath
import re
from collections.abc import Sequence
from shlex import join, quote

from etcdlift.base import LiftError, Refused, Release
from etcdlift.etcd.launch.startup import Startup
from etcdlift.hosts import Host
from etcdlift.hosts.files import Answer
from etcdlift.hosts.runtime.engines import Engine
from etcdlift.spec.hosts import EtcdHost

_USUAL_FOLDERS = "/usr/local/bin /usr/bin /bin /opt/bitnami/etcd/bin /usr/local/sbin /usr/sbin /sbin /."
# `find_in NAME COPY [FOLDER]` takes a program by its path, or else from the usual folders.
_FIND = f"""find_in() {{
  case $1 in /*) take "$1" "$2"; return;; esac
  for place in $3 {_USUAL_FOLDERS}; do take "$place/$1" "$2" && return; done; return 1
}}"""


def _in_image(engine: Engine, image: str, parent: str, script: str) -> str:
    """Returns a script that runs `script` with the image open, and $work as a folder of its own."""
    return f"""work=$(mktemp -d {quote(parent)}/.image-XXXXXX) || exit
close() {{ :; }}; trap 'close && rm -rf --one-file-system -- "$work"' EXIT; trap 'exit 1' HUP TERM PIPE
{engine.opening(image)}\n{_FIND}\n{script}"""


def _folder_of(spec: EtcdHost, image_id: str) -> str:
    return f"{spec.state_dir}/binaries/image-{image_id[:16]}"


def copy_out(spec: EtcdHost, engine: Engine, image: str, image_id: str, program: str) -> str:
    """Returns the folder with the image's etcd and its tools. It is filled once, whole or not at all."""
    folder = _folder_of(spec, image_id)
    parent = posixpath.dirname(folder)
    fill = f"""mkdir -m 755 "$work/new"; cd "$work/new"
find_in {quote(program)} etcd || {{ echo {quote(f"it has no {program}, or the disk is full")} >&2; exit 1; }}
for tool in etcdctl etcdutl; do find_in $tool $tool {quote(posixpath.dirname(program))} || rm -f $tool; done
chmod 755 -- *; sync -- *; cd /; mv -T "$work/new" {quote(folder)} || test -d {quote(folder)}"""
    script = f"""test ! -d {quote(folder)} || exit 0
mkdir -p -m 700 {quote(spec.state_dir)}; mkdir -p {quote(parent)}; {_in_image(engine, image, parent, fill)}"""
    result = engine.host.run(script, f"copy etcd out of {image}", check=False)
    if not result.ok:
        raise Refused(
            f"could not copy etcd out of {image}: {result.stderr[-500:]}",
            host=engine.host.name,
            advice=f"use an image that has {program}, and leave 200 MB free in {spec.state_dir}",
        )
    return folder


def lacking_in(spec: EtcdHost, engine: Engine, image: str, programs: Sequence[str]) -> list[str]:
    """Returns those of the programs that the image does not have."""
    look = f'for name in {join(programs)}; do find_in "$name" "$work/copy" || echo "$name"; done'
    script = _in_image(engine, image, f"{spec.state_dir}/binaries", look)
    return engine.host.run(script, f"look into {image}").text.splitlines() if programs else []


def _of_image(host: Host, spec: EtcdHost, startup: Startup) -> tuple[list[str], str]:
    """Returns the places of the etcd that the next start will run, best first, and its image's id."""
    container = startup.container
    engine = startup.engine
    running = startup.running
    assert startup.command and container and engine
    image_id = engine.image_id(container.image)
    inside = f"/proc/{startup.process.pid}/root{startup.process.program}" if startup.process else None
    if not image_id and inside and running:  # its tag has been removed
        return [f"{_folder_of(spec, running.image_id)}/etcd", inside], ""
    advice = f"get it there, for example with `{engine.pull_command(container.image)}`"
    if not (image_id or host.guard):
        what = f"etcd is stopped, and the host does not have its image {container.image}"
        raise Refused(what, advice=advice)
    image_id = image_id or engine.pull(container.image, advice)
    places = [f"{_folder_of(spec, image_id)}/etcd"]
    if inside and running and running.image_id == image_id:
        places.append(inside)
    if host.guard or not places[1:]:  # a command that only looks makes no copy if it can do without
        try:
            copy_out(spec, engine, container.image, image_id, startup.command.program)
        except LiftError:
            if not (places[1:] or spec.binary):
                raise
    return places, image_id


def find_programs(host: Host, spec: EtcdHost, startup: Startup) -> tuple[tuple[str, str], Release, str]:
    """Returns etcd and etcdctl, etcd's release, and the id of its image if the host has one."""
    image_id = ""
    if startup.engine:
        candidates, image_id = _of_image(host, spec, startup)
        if spec.binary:
            candidates.append(spec.binary)
    elif spec.binary:
        candidates = [spec.binary]
    elif startup.command:
        candidates = [startup.command.program]
    else:  # rootfs is where a runc system container keeps its files
        bundled = posixpath.join(startup.unit.working_directory, "rootfs/usr/bin/etcd")
        candidates = [bundled, startup.process.program if startup.process else "etcd"]
    script = f"""etcd=; version=
for candidate in {join(candidates)}; do
  found=$(command -v "$candidate") && test -f "$found" || continue
  etcd=$found; version=$("$etcd" --version 2>&1) && break
done
say etcd "$etcd"; say version "$version"
for ctl in "${{etcd%/*}}/etcdctl" "$(command -v etcdctl)"; do
  if test -x "$ctl"; then say etcdctl "$ctl"; break; fi
done"""
    answer = Answer(host, script, "ask etcd for its version")
    if not answer["etcd"]:
        advice = "set `binary` to its path on the host"
        raise Refused(f"there is no etcd program at {candidates[-1]}", advice=advice)
    said = re.search(r"etcd version:? *(\d\S*)", answer["version"], re.IGNORECASE)
    if not said:
        advice = "set `binary` to the etcd program itself, and not to a wrapper"
        if startup.engine:
            advice = "its image's etcd must run on the host too: else set `binary` to one of the same release"
        raise Refused(f"cannot read etcd's version: it says {answer['version'][:200]!r}", advice=advice)
    beside = posixpath.join(posixpath.dirname(answer["etcd"]), "etcdctl")
    of_image = answer["etcdctl"] if startup.engine and answer["etcdctl"] == beside else None
    etcdctl = of_image or spec.etcdctl or answer["etcdctl"] or beside
    return (answer["etcd"], etcdctl), Release.parse(said[1]), image_id
