"""Renews the certificates of members, and the one with which etcdlift logs in."""
