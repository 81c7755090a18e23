"""The cluster as a saved block, and the lookup of a cluster by file or block name."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar, cast

from prefect.blocks.core import Block
from prefect.client.schemas.objects import BlockDocument
from prefect.exceptions import ObjectNotFound
from pydantic import ConfigDict, Field, ValidationError, field_serializer, model_validator

from etcdlift.base import Refused, some
from etcdlift.blocks import form
from etcdlift.blocks.credentials import BackupStore, EtcdCredentials, SshCredentials
from etcdlift.blocks.older_blocks import groups_as_given, list_overrides, looks_filled_in
from etcdlift.prefect_private import BlockHooks
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.credentials import Credentials
from etcdlift.spec.load import is_block_name, load_cluster, ssh_blocks

B = TypeVar("B", bound=Block)


class EtcdCluster(BlockHooks, Block, ClusterSpec):
    """An etcd cluster and the hosts that use it, with the fields of a cluster file. It holds no secret."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    _block_type_name = "etcdlift Cluster"
    _block_type_slug = "etcdlift-cluster"

    # Not saved: Prefect's UI takes a field of this name for JSON Schema's keyword, and cannot save the block.
    format: ClassVar[Literal[2]] = 2  # type: ignore[misc]

    extends: ClassVar[None] = None  # type: ignore[misc]  # a block holds the shared file's settings itself

    overrides: list[str] = Field(
        default_factory=list,
        description="Only for a host that spells out every field: its settings that win over the group's "
        "although they equal the default, such as etcd/hosts/etcd3/ssh/sudo.",
    )

    @model_validator(mode="after")
    def _leave_out_filled_in_defaults(self) -> Self:
        vars(self).update(groups_as_given(self, set(self.overrides)))  # past `frozen`
        return self

    @field_serializer("overrides")
    def _list_overrides(self, _: list[str]) -> list[str]:
        return list_overrides(self)

    @classmethod
    def model_json_schema(cls, *args: Any, **options: Any) -> dict[str, Any]:
        return deepcopy(cls._schema(*args, **options))

    @classmethod
    @cache  # Prefect asks for it a hundred times in one save
    def _schema(cls, *args: Any, **options: Any) -> dict[str, Any]:
        return form.flattened(super().model_json_schema(*args, **options))

    def before_saving(self, document: BlockDocument) -> None:
        """Stores of each section only what was given, as a cluster file does."""
        given = self.model_dump(mode="json", exclude_unset=True)
        document.data |= {name: given.get(name, form.empty(name)) for name in form.SECTIONS}
        document.data["overrides"] = list_overrides(self) if looks_filled_in(self) else []

    @classmethod
    def before_loading(cls, document: BlockDocument) -> None:
        """Refuses a block from which the form has dropped a section. Only our own server prevents that."""
        schema = document.block_schema
        data = document.data
        is_from_this_form = schema and "definitions" not in schema.fields and "overrides" in data
        offered = schema.fields.get("properties", {}) if schema else {}  # an older form has fewer sections
        lost = [name for name in form.SECTIONS if name in offered and name not in data]
        if is_from_this_form and lost and set(lost) != form.LATER_SECTIONS:
            raise Refused(
                f"the block {document.name!r} has lost {some(lost)}: "
                "Prefect's form drops a section that is empty or not valid JSON",
                advice="edit the block, and give that section again, or {} for none",
            )

    @classmethod
    def from_spec(cls, spec: ClusterSpec) -> Self:
        return cls(**_shared_fields(spec), overrides=list_overrides(spec))

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        return cls.from_spec(load_cluster(Path(path)))


def load_cluster_block(name: str) -> ClusterSpec:
    return ClusterSpec(**_shared_fields(_load(EtcdCluster, name, f"there is no file {name!r}, and ")))


def _shared_fields(spec: ClusterSpec) -> dict[str, Any]:
    """Returns the fields that a cluster file and a block both have."""
    return {
        name: getattr(spec, name) for name in ClusterSpec.model_fields if name in EtcdCluster.model_fields
    }


def resolve_cluster(cluster: str | EtcdCluster) -> tuple[ClusterSpec, Credentials]:
    """Loads a cluster from a file or a block, with the secrets in the blocks that it refers to."""
    if isinstance(cluster, EtcdCluster):
        spec = ClusterSpec(**_shared_fields(cluster))
    elif is_block_name(cluster):
        spec = load_cluster_block(cluster)
    else:
        spec = load_cluster(Path(cluster))
    credentials = Credentials()
    credentials.ssh_by_block = {name: _load(SshCredentials, name) for name in sorted(ssh_blocks(spec))}
    if spec.etcd.credentials:
        credentials.etcd = _load(EtcdCredentials, spec.etcd.credentials)
    if spec.backup.store:
        store = _load(BackupStore, spec.backup.store)
        credentials.backup_url = store.url
        credentials.backup_options = store.options.get_secret_value()
        credentials.backup_identity = store.identity
    return spec, credentials


def _load(kind: type[B], name: str, preface: str = "") -> B:
    what = f"{kind.get_block_type_name()} block named {name!r}"
    try:
        # Without `_sync`, a call from an async flow gets a coroutine.
        return cast(B, kind.load(name, _sync=True))  # type: ignore[call-arg]
    except (ValueError, RuntimeError) as error:
        cause = error if isinstance(error, ValidationError) else error.__cause__
        if isinstance(cause, ObjectNotFound):
            advice = "save it in Prefect's UI under Blocks; `etcdlift serve FILE` saves a cluster's"
            raise Refused(f"{preface}Prefect has no {what}", advice=advice) from None
        if not isinstance(cause, ValidationError):
            raise
        # Not pydantic's own message, which quotes the values.
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in cause.errors())
        raise Refused(f"the {what} is not valid: {faults}", advice="edit it in Prefect's UI") from None
