"""Packages with entry points, laid out on Python's path as an installer leaves them."""

import importlib
import sys
from contextlib import contextmanager
from uuid import uuid4

from etcdlift.spec.registry import declared


class Packages:
    def __init__(self, folder):
        self._folder = folder

    def install(self, package, code="", version="1.0", **groups):
        """`profiles={"name": "ATTRIBUTE"}` declares an entry point. Returns the module's name."""
        module = f"plugin_{uuid4().hex}"
        (self._folder / f"{module}.py").write_text(f"from etcdlift.extend import *\n{code}\n")
        info = self._folder / f"{package}.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
        lines = []
        for group, points in groups.items():
            lines += [f"[etcdlift.{group}]", *(f"{name} = {module}:{own}" for name, own in points.items())]
        self.declare(package, "\n".join(lines))
        return module

    def declare(self, package, text):
        (self._folder / f"{package}.dist-info/entry_points.txt").write_text(text)
        importlib.invalidate_caches()
        declared.cache_clear()


@contextmanager
def packages_in(folder):
    folder.mkdir()
    sys.path.insert(0, str(folder))
    try:
        yield Packages(folder)
    finally:
        sys.path.remove(str(folder))
        declared.cache_clear()
