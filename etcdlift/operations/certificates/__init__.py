"""Certificates: whether etcd accepts them, issuing them for a new host, and renewing them."""
