"""Each change to a cluster, written once, with its guards."""
