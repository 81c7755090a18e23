"""OpenSSH's client configuration. paramiko parses it, but passes over `Include`."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import paramiko

_USUAL = (("~/.ssh/config", "~/.ssh"), ("/etc/ssh/ssh_config", "/etc/ssh"))  # with the base of their includes
_MAX_DEPTH = 16
_SETTING = re.compile(r"\s*(\w+)[\s=]+(.*)")


def local_file(path: str) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise ValueError(f"there is no file {file}")
    return file


def read_ssh_config(path: str | None) -> paramiko.SSHConfig:
    lines: list[str] = []
    for file, base in [(str(local_file(path)), "~/.ssh")] if path else _USUAL:
        lines += ["Host *", *_flattened(Path(file).expanduser(), base, "Host *", 0)]
    return paramiko.SSHConfig.from_text("\n".join(lines))


def _flattened(file: Path, base: str, block: str, depth: int) -> Iterator[str]:
    """`block` is the Host or Match line in force, which holds again after an included file."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"{file}: Include is nested more than {_MAX_DEPTH} deep")
    for line in file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else ():
        setting = _SETTING.match(line)
        keyword = setting[1].lower() if setting else ""
        if setting and keyword == "include":
            for pattern in shlex.split(setting[2], comments=True):
                for included in sorted(glob.glob(str(Path(base, os.path.expanduser(pattern)).expanduser()))):
                    yield from _flattened(Path(included), base, block, depth + 1)
                    yield block
        else:
            block = line if keyword in ("host", "match") else block
            yield line
