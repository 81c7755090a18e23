"""Going back without losing a write: from v3 to v2, and from a newer etcd to an older."""
