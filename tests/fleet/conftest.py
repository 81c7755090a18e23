import pytest

from tests.harness.cluster_file import configure


@pytest.fixture
def make_fleet(make_lab, tmp_path, monkeypatch):
    """Makes labs of one member, named c1, c2 and so on, with their files in one folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def make(count, **options):
        folder = tmp_path / "clusters"
        folder.mkdir()
        labs = [make_lab(**{"members": 1, "tls": False, "keys": 5} | options) for _ in range(count)]
        for number, lab in enumerate(labs, 1):
            configure(lab, name=f"c{number}")
            (folder / f"c{number}.yaml").symlink_to(lab.cluster_file)
        return folder, labs

    return make
