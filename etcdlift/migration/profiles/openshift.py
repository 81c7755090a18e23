from etcdlift.migration.profile import Profile

PROFILE = Profile(etcd_defaults={"quota-backend-bytes": "4294967296"})
