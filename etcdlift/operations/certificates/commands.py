from etcdlift.operations.certificates.renew import RenewCertsOperation as RenewCertsOperation  # TEMPORARY
