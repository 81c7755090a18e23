"""Backups of both stores and the configs: taking, proving, keeping and fetching them."""
