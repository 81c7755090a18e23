"""The table of etcd's settings by release. Its order is the order of a rendered config."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

from etcdlift.base import Release


@dataclass(frozen=True)
class Setting:
    section: str
    kind: str  # switch, number, list, or empty for text
    since: Release
    removed: Release | None
    successor: str  # a setting, or feature-gates:Gate

    def exists_on(self, release: Release) -> bool:
        return self.since <= release and not self.is_gone_on(release)

    def is_gone_on(self, release: Release) -> bool:
        return self.removed is not None and release >= self.removed


_, *_ROWS = csv.reader(files("etcdlift.etcd.config").joinpath("settings.csv").read_text().splitlines())
SETTINGS = {
    name: Setting(section, kind, Release.parse(since), Release.parse(gone) if gone else None, successor)
    for name, section, kind, since, gone, successor in _ROWS
}


def kind_of(flag: str) -> str:
    """Returns "switch", "number" or "list". It is empty for text, and for an unknown setting."""
    return SETTINGS[flag].kind if flag in SETTINGS else ""


def in_table_order(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings in the table's order, then the unknown ones by name."""
    return {flag: settings[flag] for flag in (*SETTINGS, *sorted(settings)) if flag in settings}
