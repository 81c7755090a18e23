"""Finds and removes the differences between a host's configs and a freshly installed host's."""
