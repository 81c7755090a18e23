# yaml-language-server: $schema=../etcdlift/spec/cluster.schema.json
# An OpenShift cluster to be served, with its upgrade set for one night.
name: prod
profile: openshift
ssh:
  user: ops
  jump: bastion.example.com
  credentials: prod-ssh # a saved block; leave it out to use your agent and keys
etcd:
  hosts: [etcd1.example.com, etcd2.example.com, etcd3.example.com]
masters:
  hosts: [master1.example.com, master2.example.com]
backup:
  keep: 14
schedules:
  timezone: Europe/Berlin
  upgrade:
    at: 2030-01-12 02:00
    not_after: 2030-01-12 04:00
    approved: true
