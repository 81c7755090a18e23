"""Requires that who could log in still can, and who could not still cannot."""

import http.client
import json
import ssl
from contextlib import closing
from dataclasses import replace
from functools import cache
from urllib.parse import quote, urlsplit

from tests.soak.judge_base import Guilty
from tests.soak.wire import ANONYMOUS

_STRANGER = "an anonymous client"
_GUESSER = "the reader with a wrong password"


class Doors:
    def __init__(self, wire, logins):
        self._wire = wire
        self._logins = logins
        self._known = [logins.access]  # every access that there has been
        self._demands_certificates = bool(wire.tls) and not self._admits_without_certificate(wire.urls[0])
        self.may_remove_v2_users = False

    def require_same(self, urls, waived, *, with_passwords, certain=None, possible=(), may_discard=False):
        """`certain` is the access of a backup that was restored. `possible` has others that may be back.

        In `possible`, None stands for any earlier one. Passwords cost much, so only one member is given them.
        """
        current = self._logins.access
        if current not in self._known:
            self._known.append(current)
        allowed = [certain] if certain else self._allowed(current, possible, waived, may_discard)
        with_passwords |= len(allowed) > 1
        admits = cache(self._logins.admits)
        apis = {api for access in self._known for api in access.on}
        tried = []
        for access in allowed:
            tried.append(self._differences(admits, access, urls, apis, with_passwords))
            if not tried[-1]:
                self._logins.go_back_to(access)
                break
        else:
            if not waived & {"passwords", "certificate-users"}:
                raise Guilty(f"access has changed: {'; '.join(tried[0][:6])}")
        if self._demands_certificates and "open-port" not in waived:
            for url in filter(self._admits_without_certificate, urls):
                raise Guilty(f"access has changed: {url} lets in a client that has no certificate")

    def forget_purge(self):
        """From 3.6 on, nothing shows that v2's users are gone, until a rollback serves v2 again."""
        if self.may_remove_v2_users:
            self.may_remove_v2_users = any(
                (self._wire.release(url) or "") >= "3.6" for url in self._wire.urls
            )

    def require_still_guarded(self, url, ledger):
        """Requires that v2's guest cannot read the last value that was written behind v3's auth."""
        access = self._logins.access
        if 3 not in access.on or access.admitted[3, _STRANGER]:
            return
        in_v3 = {key: write for key, write in ledger.items() if write.api == 3 and write.value}
        guarded = [key for key, write in in_v3.items() if write.first_sent > access.since]
        for key in guarded[-3:]:
            status, body = self._wire.http(url, "GET", f"/v2/keys{quote(key)}", login=ANONYMOUS)[:2]
            # v2 may still have a value from before the cut-over, which was never guarded.
            if status == 200 and json.loads(body)["node"].get("value", "") == ledger[key].value:
                raise Guilty(f"access has changed: {key!r} needed a password in v3, and needs none in v2")

    def _allowed(self, current, possible, waived, may_discard):
        allowed = [current, *filter(None, possible)]
        if None in possible:
            allowed += reversed(self._known)
        if may_discard:
            earlier = reversed(self._known)
            allowed += [access for access in earlier if "auth-off" in waived or access.on >= current.on]
        if self.may_remove_v2_users:
            allowed.append(replace(current, on=current.on - {2}))
        return [access for place, access in enumerate(allowed) if access not in allowed[:place]]

    def _differences(self, admits, access, urls, apis, with_passwords):
        found = []
        for api in sorted(apis):
            for name, login in self._logins.visitors(access).items():
                if login and not with_passwords:
                    continue
                if api in access.on:
                    expected = access.admitted[api, name]
                elif name == _STRANGER or (name == _GUESSER and self._wire.release(urls[0]) != "3.1"):
                    expected = True  # 3.1 rejects a password even while auth is off
                else:
                    continue
                for url in urls[:1] if login else urls:
                    if {admits(url, api, login), expected} == {True, False}:
                        change = "is shut out of" if expected else "is let into"
                        found.append(f"{name} {change} v{api} at {url}")
        return found

    def _admits_without_certificate(self, url):
        if not url.startswith("https"):
            return False
        context = ssl.create_default_context(cafile=self._wire.tls["ca"])
        connection = http.client.HTTPSConnection(urlsplit(url).netloc, timeout=5, context=context)
        try:
            with closing(connection):
                connection.request("GET", "/version")
                return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
