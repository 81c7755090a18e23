"""Routine care of a cluster: rolling restarts and defragmenting."""
