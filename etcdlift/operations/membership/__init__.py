"""Changes to who is in the cluster: adding, replacing and removing members."""
