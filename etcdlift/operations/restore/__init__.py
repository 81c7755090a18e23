"""Rebuilds a cluster from a backup."""
