"""Turns auth on and changes it, on the real etcd, and keeps the record of who may read what."""

import string
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from cryptography import x509

from tests.soak.clients import SECRET
from tests.soak.wire import ANONYMOUS, Denied, NoAnswer

# v2's guest keeps every key that starts with a small letter or `_`, since each password costs etcd 70 ms.
GUARDED = "/Guarded"
_USERS = ("root", "reader", "leaver")
_PASSWORD_VARIABLE = "ETCDLIFT_ETCD_PASSWORD"


@dataclass(frozen=True)
class Access:
    """Who was let in at one time."""

    on: frozenset = frozenset()
    generation: int = 0  # of the passwords
    since: float = 0
    admitted: dict = field(default_factory=dict)  # by API and visitor, whether a guarded key may be read


def _password(generation):
    return f"{SECRET}-password-{generation}"


class Logins:
    def __init__(self, wire, certificate_users=()):
        """Under TLS, each of `certificate_users` gets v3's root role, as the CN of the wire's own does."""
        self._certificate_users = set(certificate_users)
        self._wire = wire
        self.env = {}  # what etcdlift needs to log in; it is changed in place
        self.access = Access()
        self.passwords = [_password(0)]  # all that there have been
        self.accounts = {}  # applications' passwords by name; each gets the root role when auth is turned on

    @property
    def on(self):
        return set(self.access.on)

    def turn_on(self, apis):
        url = self._url()
        self._adopt(self.access)
        apis = self._served(url, apis)
        if 2 in apis - self.on:
            self._turn_v2_on(url)
        if 3 in apis - self.on:
            self._turn_v3_on(url)
        self._record(on=self.access.on | apis)

    def change_password(self):
        """Changes root's and the reader's."""
        url = self._url()
        password = _password(len(self.passwords))
        self.passwords.append(password)
        self._wire.earlier_logins = [f"root:{each}" for each in reversed(self.passwords)]
        for user in ("reader", "root"):
            if 2 in self._served(url, self.on):
                self._v2(url, f"users/{user}", user=user, password=password)
            if 3 in self.on:
                self._v3(url, "UserChangePassword", name=user, password=password)
        self._record(generation=len(self.passwords) - 1)

    def revoke_role(self):
        """Takes the leaver's role away, if it still has it."""
        url = self._url()
        if 2 in self._served(url, self.on) and self.access.admitted[2, "the leaver"]:
            self._v2(url, "users/leaver", user="leaver", revoke=["reader"])
        if 3 in self.on and self._v3(url, "UserGet", name="leaver").roles:
            self._v3(url, "UserRevokeRole", name="leaver", role="reader")
        self._record()

    def go_back_to(self, access):
        """Notes that earlier data has come back, with its users and passwords."""
        self._adopt(access)

    def visitors(self, access):
        """Returns the login of each one who tries to read, by a name for messages."""
        before = _password(access.generation - 1)
        return {
            "an anonymous client": ANONYMOUS,
            "the reader": f"reader:{_password(access.generation)}",
            "the reader with a wrong password": f"reader:{before}",
            "the leaver": f"leaver:{_password(0)}",
        }

    def admits(self, url, api, login, key=f"{GUARDED}/key"):
        """Returns whether that login may read the key, or None if the API is not served."""
        if api == 3:
            try:
                self._wire.call(url, "Range", login=login, key=key.encode())
            except Denied:
                return False
            return True
        status, body, _ = self._wire.http(url, "GET", f"/v2/keys{key}", login=login)
        if status >= 500:
            raise NoAnswer(f"{url}: {status} {body[:200]}")
        if status == 404 and b"errorCode" not in body:
            return None
        return status != 401

    def _served(self, url, apis):
        """Leaves v2 out where its API is off, as it is from 3.6 on."""
        return {api for api in apis if api == 3 or self.admits(url, api, ANONYMOUS) is not None}

    def _url(self):
        return next(url for url in self._wire.members() if self._wire.release(url))

    def _adopt(self, access):
        self.access = access
        self._wire.login = f"root:{_password(access.generation)}"
        self._wire.earlier_logins = [f"root:{each}" for each in reversed(self.passwords)]
        self._wire.earlier_logins.remove(self._wire.login)
        if access.on:
            self.env[_PASSWORD_VARIABLE] = _password(access.generation)

    def _record(self, **changes):
        """Asks etcd who is let in, since that depends on its release and its TLS settings too."""
        access = replace(self.access, **changes)
        self._adopt(access)
        url = self._url()
        admitted = {}
        for api in access.on:
            for name, login in self.visitors(access).items():
                admitted[api, name] = self.admits(url, api, login)
        self.access = replace(access, admitted=admitted, since=time.time())

    def _first_password(self, user):
        return _password(0 if user == "leaver" else self.access.generation)

    def _v2(self, url, path, **fields):
        status, body, _ = self._wire.http(url, "PUT", f"/v2/auth/{path}", fields, timeout=20)
        if status not in (200, 201):
            raise NoAnswer(f"{url}: {path}: {status} {body[:200]}")

    def _v3(self, url, method, **fields):
        return self._wire.call(url, method, timeout=20, **fields)

    def _turn_v2_on(self, url):
        open_keys = [f"/{letter}*" for letter in f"_{string.ascii_lowercase}"]
        guest = {"kv": {"read": open_keys, "write": open_keys}}
        reader = {"kv": {"read": [f"{GUARDED}/*"], "write": []}}
        self._v2(url, "roles/guest", role="guest", permissions=guest)
        self._v2(url, "roles/reader", role="reader", permissions=reader)
        for user in _USERS:
            roles = ["root" if user == "root" else "reader"]
            self._v2(url, f"users/{user}", user=user, password=self._first_password(user), roles=roles)
        for user, password in self.accounts.items():
            self._v2(url, f"users/{user}", user=user, password=password, roles=["root"])
        self._v2(url, "enable")

    def _turn_v3_on(self, url):
        for role in ("root", "reader"):
            self._v3(url, "RoleAdd", name=role)
        guarded = {"permType": "READ", "key": f"{GUARDED}/".encode(), "range_end": f"{GUARDED}0".encode()}
        self._v3(url, "RoleGrantPermission", name="reader", perm=guarded)
        for user in _USERS:
            self._v3(url, "UserAdd", name=user, password=self._first_password(user))
            self._v3(url, "UserGrantRole", user=user, role="root" if user == "root" else "reader")
        for user in self._certificate_names() - set(_USERS):  # 3.2 may ignore passwords, and go by these
            self._v3(url, "UserAdd", name=user, password=f"{SECRET}-unused")
            self._v3(url, "UserGrantRole", user=user, role="root")
        for user, password in self.accounts.items():
            self._v3(url, "UserAdd", name=user, password=password)
            self._v3(url, "UserGrantRole", user=user, role="root")
        self._v3(url, "AuthEnable")

    def _certificate_names(self):
        if not self._wire.tls:
            return set()
        subject = x509.load_pem_x509_certificate(Path(self._wire.tls["cert"]).read_bytes()).subject
        (own,) = subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        return {own.value, *self._certificate_users}
