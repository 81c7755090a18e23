"""What etcdlift's own Prefect server adds to Prefect."""

import re
from pathlib import Path

from starlette.responses import FileResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_NOT_FOUND = 404
_PAGE_HEADERS = {"Content-Security-Policy": "sandbox", "Cache-Control": "no-store"}
# Prefect keeps 250 px beside a block's form on any screen, which leaves a phone one letter to a line.
_ON_PHONES = b"""
@media (max-width: 767px) {
  [class*="1fr)_250px]"] { grid-template-columns: minmax(0, 1fr) !important }
  .prose { overflow-wrap: anywhere }
}"""


def with_our_routes(app: ASGIApp, reports: Path) -> ASGIApp:
    """Returns an app that also shows reports, and finds `etcdlift-plan/prod plan` as `etcdlift-plan/prod`."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"] if scope["type"] == "http" and scope["method"] == "GET" else ""
        if report := re.fullmatch(r"/reports/([0-9a-f]{32}\.html)", path):
            file, gone = reports / report[1], PlainTextResponse("That report is gone.", _NOT_FOUND)
            await (FileResponse(file, headers=_PAGE_HEADERS) if file.is_file() else gone)(
                scope, receive, send
            )
            return
        if short := re.fullmatch(r"/api/deployments/name/etcdlift-([a-z0-9-]+)/[a-z0-9-]+", path):
            statuses = []

            async def listen(message: Message) -> None:
                statuses.append(message.get("status"))

            await app(dict(scope), receive, listen)
            if _NOT_FOUND in statuses:
                scope = {**scope, "path": f"{path} {short[1]}"}
        await app(scope, receive, send)

    return serve


def widen_forms(static: Path) -> None:
    """Adds a rule to our own copy of the UI's style sheets."""
    for sheet in static.glob("*/assets/index-*.css"):
        if not (rules := sheet.read_bytes()).endswith(_ON_PHONES):
            sheet.write_bytes(rules + _ON_PHONES)
