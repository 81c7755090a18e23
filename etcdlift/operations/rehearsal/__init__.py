"""A private copy of a cluster on the control machine, made from a backup, on which to try an upgrade."""
