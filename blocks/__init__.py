"""Prefect blocks. `prefect block register -m etcdlift.blocks` makes a server know them."""

from etcdlift.blocks.cluster import EtcdCluster
from etcdlift.blocks.credentials import BackupStore, EtcdCredentials, SshCredentials

__all__ = ["BackupStore", "EtcdCluster", "EtcdCredentials", "SshCredentials"]
