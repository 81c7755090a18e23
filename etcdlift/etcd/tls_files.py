"""The certificates and keys that etcd's settings name, and where its CA's key usually lies."""

import posixpath
from collections.abc import Mapping

# Relative to the CA certificate's folder: OpenShift's installer; kubeadm and an OpenShift master; cfssl.
_USUAL_CA_KEYS = ("ca/ca.key", "ca.key", "ca-key.pem")


def is_file_setting(flag: str) -> bool:
    """Returns whether the setting names a certificate, a key, a CA or a CRL."""
    return flag.endswith(("cert-file", "key-file", "ca-file", "crl-file"))


def token_keys(settings: Mapping[str, str]) -> list[str]:
    """Returns the files with which etcd signs and checks JWT tokens."""
    options = (option.partition("=") for option in settings.get("auth-token", "").split(","))
    return [path for name, _, path in options if name in ("priv-key", "pub-key")]


def ca_keys_beside(path: str) -> list[str]:
    """Returns the usual places of a CA's key, given its certificate or another file in that folder."""
    return [posixpath.join(posixpath.dirname(path), name) for name in _USUAL_CA_KEYS]
