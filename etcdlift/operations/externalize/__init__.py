"""Moves the etcd that an OpenShift master embeds to a host of its own."""
