"""Has the form of a block refuse text that is not valid JSON, on etcdlift's own Prefect server.

Before it saves, the form asks the server to validate its values. But it sends those values as the schema too,
so no field is looked at, and it then saves the block without the field that it could not parse.
"""

import json
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PATH = "/api/ui/schemas/validate"
_LARGEST = 10_000_000  # bytes; the password is checked only after this


def checking_forms(app: ASGIApp) -> ASGIApp:
    """Returns an app that gives such a request a schema, so that Prefect shows the fault below its field."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        length = dict(scope.get("headers", ())).get(b"content-length", b"")
        if scope.get("path") != _PATH or not length.isdigit() or int(length) > _LARGEST:
            await app(scope, receive, send)
            return
        unread = [_with_schema(await Request(scope, receive).body())]

        async def receive_again() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        await app(scope, receive_again, send)

    return serve


def _with_schema(body: bytes) -> bytes:
    try:
        asked = json.loads(body)
        values: dict[str, Any] = asked["values"]
        if asked["schema"] != values:
            return body
        editors = [
            name for name, value in values.items() if isinstance(value, dict) and "__prefect_kind" in value
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        return body  # Prefect says what is wrong with it
    # An emptied editor is dropped too. Only a cluster's block has `overrides`, and it needs every section.
    required = editors if "overrides" in values else []
    schema = {"properties": {name: {} for name in editors}, "required": required}
    return json.dumps({"schema": schema, "values": values}).encode()
