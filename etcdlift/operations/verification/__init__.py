"""Checks v3 against v2. It shares the etcd clients and the record of written names with the copy, and no
logic: it reads v2 for itself and works out keys, values and expiries in its own way."""
