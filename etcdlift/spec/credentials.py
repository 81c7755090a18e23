"""Secrets. They come from the environment or from blocks, never from the cluster file."""

import os
from typing import Self

from pydantic import BaseModel, Field, SecretStr

IDENTITY_VARIABLE = "ETCDLIFT_BACKUP_IDENTITY"


def _secret(variable: str) -> SecretStr | None:
    value = os.environ.get(variable)
    return SecretStr(value) if value else None


def reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


class SshSecrets(BaseModel):
    password: SecretStr | None = Field(default=None, description="The account's SSH password.")
    private_key: SecretStr | None = Field(default=None, description="A private key, as the text of its file.")
    passphrase: SecretStr | None = Field(default=None, description="The private key's passphrase.")
    sudo_password: SecretStr | None = Field(default=None, description="The password that sudo asks for.")

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            password=_secret("ETCDLIFT_SSH_PASSWORD"),
            passphrase=_secret("ETCDLIFT_SSH_PASSPHRASE"),
            sudo_password=_secret("ETCDLIFT_SUDO_PASSWORD"),
        )


class EtcdSecrets(BaseModel):
    user: str = Field(default="root", description="An etcd user with the root role.")
    password: SecretStr | None = Field(default=None, description="That user's password.")

    @classmethod
    def from_environment(cls) -> Self:
        user = os.environ.get("ETCDLIFT_ETCD_USER") or "root"
        return cls(user=user, password=_secret("ETCDLIFT_ETCD_PASSWORD"))


class Credentials(BaseModel):
    """All the secrets that one run may need."""

    ssh: SshSecrets = Field(default_factory=SshSecrets.from_environment)
    ssh_by_block: dict[str, SshSecrets] = Field(default_factory=dict)
    etcd: EtcdSecrets = Field(default_factory=EtcdSecrets.from_environment)
    backup_url: str | None = None
    backup_options: dict[str, object] = Field(default_factory=dict, repr=False)
    backup_identity: SecretStr | None = None  # the text of an age identity file, from a block
    # The path of one. It is kept as a secret, since the key itself may have been put there by mistake.
    backup_identity_file: SecretStr | None = Field(default_factory=lambda: _secret(IDENTITY_VARIABLE))
    backup_identity_read: SecretStr | None = None  # that file's text: a pipe can be read only once
