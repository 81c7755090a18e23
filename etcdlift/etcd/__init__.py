"""Talking to etcd, and reading and writing its files."""
