"""How a host starts etcd: its programs, its settings and its folders."""
