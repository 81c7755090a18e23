"""The form of every document that etcdlift stores: JSON with a format number and a checksum."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from etcdlift.base import Refused

M = TypeVar("M", bound=BaseModel)
Body = dict[str, Any]  # a document as JSON
Migrate = Callable[[Body, int], Body]  # given a body and its format number, returns it in the newest format
FORMAT = 1


class Damaged(ValueError):
    """A document that is cut short or altered."""


def encode(document: BaseModel, number: int = FORMAT) -> bytes:
    body = document.model_dump(mode="json")
    return json.dumps({"format": number, "sha256": _checksum(body), "body": body}).encode() + b"\n"


def decode(
    model: type[M], content: bytes, where: str, newest: int = FORMAT, migrate: Migrate | None = None
) -> M:
    """Returns the document, which may have any format up to `newest`. An older one goes through `migrate`."""
    try:
        envelope = json.loads(content)
        if envelope["format"] > newest:
            raise Refused(
                f"{where} has format {envelope['format']}, and this etcdlift reads format {newest}",
                advice="use the newer etcdlift that wrote it",
            )
        if envelope["format"] < FORMAT or envelope["sha256"] != _checksum(envelope["body"]):
            raise Damaged(where)
        if migrate and envelope["format"] < newest:
            return model.model_validate(migrate(envelope["body"], envelope["format"]))
        return model.model_validate(envelope["body"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Damaged(where) from None


def _checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
