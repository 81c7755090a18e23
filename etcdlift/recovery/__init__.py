"""Backups, and the ways back: resuming, rolling back and restoring."""
