"""What outlives a run: the journal and the lock."""
