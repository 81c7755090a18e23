import pytest

from etcdlift.lab import Lab, LabOptions

QUICK = {"keys": 100, "heartbeat_ms": 50, "election_ms": 500, "tied_to_parent": True}


def _labs(tmp_path_factory):
    labs = []

    def make(folder=None, **options):
        labs.append(Lab.up(folder or tmp_path_factory.mktemp("lab"), LabOptions(**QUICK | options)))
        return labs[-1]

    yield make
    for lab in labs:
        lab.down()


@pytest.fixture
def make_lab(tmp_path_factory):
    """Starts labs from LabOptions' fields, and ends them after the test."""
    yield from _labs(tmp_path_factory)


@pytest.fixture(scope="module")
def make_module_lab(tmp_path_factory):
    """The same, for labs that a whole module shares."""
    yield from _labs(tmp_path_factory)
