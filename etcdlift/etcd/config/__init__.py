"""etcd's settings: the rules for each release, the template, and diffs that show no secret."""
