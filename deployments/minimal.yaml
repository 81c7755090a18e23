# yaml-language-server: $schema=../etcdlift/spec/cluster.schema.json
# Three systemd hosts. Units, configs, URLs, certificates and versions are found on them.
name: main
etcd:
  hosts: [etcd1.example.com, etcd2.example.com, etcd3.example.com]
