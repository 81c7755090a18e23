from etcdlift.spec.formats.yaml_text import check_limits as check_limits
