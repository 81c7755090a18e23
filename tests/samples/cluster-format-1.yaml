format: 1
name: prod
etcd:
  hosts: [etcd1.example.com]
backup:
  url: s3://backups/etcd
  keep: 14
