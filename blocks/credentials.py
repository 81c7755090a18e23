"""The blocks that hold secrets. A cluster names them, and never holds a secret itself."""

import re

from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from pydantic import Field, SecretStr, field_validator

from etcdlift.spec.credentials import EtcdSecrets, SshSecrets, reveal


class SshCredentials(Block, SshSecrets):
    """How etcdlift logs in to hosts and becomes root. A cluster names it in `ssh.credentials`."""

    _block_type_name = "etcdlift SSH Credentials"
    _block_type_slug = "etcdlift-ssh-credentials"

    @field_validator("private_key")
    @classmethod
    def _restore_line_ends(cls, key: SecretStr | None) -> SecretStr | None:
        """Returns the key with its line ends, which it loses in the UI's one-line field for a secret."""
        match = re.fullmatch(
            r"(-----BEGIN [A-Z ]+-----)(.*)(-----END [A-Z ]+-----)", (reveal(key) or "").strip()
        )
        if not match:
            return key
        first, middle, last = match.groups()
        lines = [first]
        if headers := re.match(r"\s*(Proc-Type: \S+)\s+(DEK-Info: \S+)", middle):
            lines += [*headers.groups(), ""]
            middle = middle[headers.end() :]
        return SecretStr("\n".join([*lines, *middle.split(), last, ""]))


class EtcdCredentials(Block, EtcdSecrets):
    """An etcd user, for a cluster that has auth on. A cluster names it in `etcd.credentials`."""

    _block_type_name = "etcdlift etcd Credentials"
    _block_type_slug = "etcdlift-etcd-credentials"


class BackupStore(Block):
    """Where etcdlift keeps backups. A cluster names it in `backup.store`."""

    _block_type_name = "etcdlift Backup Store"
    _block_type_slug = "etcdlift-backup-store"

    url: str = Field(
        pattern=r"^(/|[a-z0-9+]+://)",
        description="An absolute path on the worker, or an fsspec URL such as s3://bucket/etcd.",
    )
    options: SecretDict = Field(
        default_factory=lambda: SecretDict({}),
        description="What fsspec needs to open it, such as key, secret and endpoint_url.",
    )
    identity: SecretStr | None = Field(
        default=None,
        description="The text of an age identity file, to restore encrypted backups. Taking one needs none.",
    )
