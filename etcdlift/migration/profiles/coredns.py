from etcdlift.migration.profile import Profile

PROFILE = Profile()
