"""A change that is missing from ALL_KINDS would be skipped by a resume and by a rollback."""

import importlib
import pkgutil

from etcdlift import operations
from etcdlift import run as steps
from etcdlift.operations import backup
from etcdlift.operations import restore as recovery
from etcdlift.operations.kinds import ALL_KINDS
from etcdlift.run.run import Change


def subclasses(base):
    for child in base.__subclasses__():
        yield child
        yield from subclasses(child)


def test_every_kind_of_change_is_listed_once():
    for package in (steps, backup, operations, recovery):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    ours = {kind for kind in subclasses(Change) if kind.__module__.startswith("etcdlift.")}
    assert {kind for kind in ours if "KIND" in vars(kind)} == set(ALL_KINDS)
    assert len({kind.KIND for kind in ALL_KINDS}) == len(ALL_KINDS)
