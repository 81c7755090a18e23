"""etcdlift as a user gets it: built into a wheel, and installed in a folder outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Installed:
    """Its programs import etcdlift from `site`, and only its dependencies from the tests' own environment."""

    def __init__(self, folder):
        self.folder = folder
        self.site = folder / "site"
        self.examples = folder / "examples"  # a copy, so that no program of it runs in the checkout
        shutil.copytree(ROOT / "examples", self.examples, ignore=shutil.ignore_patterns("__pycache__"))
        # Without --wheel, the wheel is made from the sdist, which must therefore be whole too.
        self.python("-m", "build", "--no-isolation", "--outdir", folder / "dist", ROOT)
        wheels = list(folder.glob("dist/*.whl"))
        packages = [project.parent for project in self.examples.glob("*/pyproject.toml")]
        offline = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
        self.python("-m", "pip", "install", *offline, "--target", self.site, *wheels, *packages)
        imported = self.python("-c", "import etcdlift; print(etcdlift.__file__)").stdout.strip()
        assert imported == str(self.site / "etcdlift/__init__.py")

    @property
    def env(self):
        """The environment for a process that is to use the wheel. Start it in `folder`."""
        path = os.pathsep.join([str(self.site / "bin"), os.environ["PATH"]])
        return os.environ | {"PYTHONPATH": str(self.site), "PATH": path}

    def python(self, *words, expect=0, env=None):
        """Runs Python, and checks its exit status unless `expect` is None."""
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, env=env or self.env, cwd=self.folder, capture_output=True, text=True)
        assert expect in (None, done.returncode), f"status {done.returncode}\n{done.stderr}\n{done.stdout}"
        return done

    def lift(self, *words, **options):
        """Runs the program `etcdlift` that pip has made."""
        return self.python(self.site / "bin/etcdlift", *words, **options)
