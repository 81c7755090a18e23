"""The copy of keys from v2 to v3, and their leases."""
