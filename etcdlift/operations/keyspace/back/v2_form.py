from etcdlift.operations.keyspace.back.v3_view import v2_form, why_unfit  # noqa: F401  TEMPORARY
