"""etcdlift's own version. It has a module of its own, since the package's root leads to the flows."""

__version__ = "0.1.0"
