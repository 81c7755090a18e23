"""An earlier release's own code, for a module that names it as RELEASE."""

import os

import pytest

from tests.harness import old_release


@pytest.fixture(scope="module")
def release(request, tmp_path_factory):
    """The release's files."""
    folder = tmp_path_factory.mktemp("release")
    try:
        old_release.unpack(request.module.RELEASE, folder)
    except LookupError as error:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"NOT CHECKED: the release's own runs and backups. Run `git fetch --unshallow`: {error}")
    return folder


@pytest.fixture(scope="module")
def old(release, prefect_server, tmp_path_factory):
    """The release's own Killer, which runs the release's commands."""
    killer = old_release.killer_of(release, tmp_path_factory.mktemp("old"))
    yield killer
    killer.close()
