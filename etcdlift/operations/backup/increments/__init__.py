"""Increments: v3's changes since a backup, which lie in that backup's folder."""
