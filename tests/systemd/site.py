"""A group of booted hosts, and how the product is told to reach them."""

from dataclasses import dataclass
from pathlib import Path

from tests.systemd.machines import Machine

PASSWORD = 'it\'s $HOME \\ "and" ü'


@dataclass
class Site:
    folder: Path
    machines: list[Machine]

    def ssh(self, user):
        files = {"identity_file": "id", "known_hosts": "known_hosts", "config_file": "ssh_config"}
        return {"user": user} | {setting: str(self.folder / name) for setting, name in files.items()}
