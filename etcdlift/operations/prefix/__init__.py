"""Some of a backup's keys: how the cluster differs from them now, and putting them back with etcd up."""
