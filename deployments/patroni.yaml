# yaml-language-server: $schema=../etcdlift/spec/cluster.schema.json
# Patroni on two database hosts, with etcd under supervisor, where no unit tells how it is started.
name: databases
profile: patroni
ssh:
  user: ops
etcd:
  service_manager: {kind: supervisor}
  config: /opt/etcd/etcd.env
  config_format: shell
  binary: /opt/etcd/bin/etcd
  hosts:
    - etcd1.example.com
    - etcd2.example.com
    - name: etcd3.example.com
      address: 192.0.2.13
      ssh: {port: 2222}
clients:
  config: /etc/patroni/config.yml
  hosts: [pg1.example.com, pg2.example.com]
binaries:
  folder: releases
