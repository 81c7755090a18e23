"""Offers and installs etcd releases, real or scripted."""

import os
import shlex
import shutil

import pytest

from etcdlift.lab.binaries import etcd_folder, release_in


def release(version):
    return str(release_in(etcd_folder(version)))


def later_releases():
    """Folders with the programs of 3.5.32 or later, 3.6 and perhaps 3.7, oldest first. Skips without them."""
    if not (folders := list(filter(None, os.environ.get("ETCDLIFT_TEST_LATER_ETCD", "").split(":")))):
        pytest.skip("ETCDLIFT_TEST_LATER_ETCD is not set, so etcd 3.6 and 3.7 are not run")
    return sorted(folders, key=lambda folder: release_in(etcd_folder(folder)))


def offer_script(lab, version, script, name=None):
    """A release whose etcd is a shell script. It prints the real one's version, and has that in $real."""
    real, folder = etcd_folder(version), lab.folder / "binaries" / f"etcd-{name or release(version)}"
    folder.mkdir(exist_ok=True)
    head = f'#!/bin/sh\nreal={shlex.quote(str(real / "etcd"))}\ntest "$1" != --version || exec "$real" "$1"\n'
    (folder / "etcd").write_text(f"{head}{script}\n")
    (folder / "etcdctl").write_text(f'#!/bin/sh\nexec {shlex.quote(str(real / "etcdctl"))} "$@"\n')
    return folder


def replace_program(host, version):
    host.binary.unlink()  # it is a hard link into the lab's cache
    shutil.copy(etcd_folder(version) / "etcd", host.binary)
