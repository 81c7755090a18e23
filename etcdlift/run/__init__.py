"""A run under the lock, and the changes that several operations make, each written once with its guards."""
