"""The copy in the other direction: from v3 back to v2, after a cut-over."""
