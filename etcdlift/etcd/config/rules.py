"""Converts a member's settings to those that mean the same on a given release."""

import difflib
import ipaddress
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from etcdlift.base import Refused, Release
from etcdlift.etcd.config.settings import SETTINGS, kind_of
from etcdlift.etcd.gates import V2_GONE, V2_OFF_BY_DEFAULT, name_of
from etcdlift.spec.formats.spelling import is_true, split_pairs, with_logins
from etcdlift.spec.formats.yaml_text import key_name

_FATAL_VALUES = {
    "logger": ("capnslog", (3, 5)),
    "discovery-fallback": ("proxy", (3, 6)),
    "v2-deprecation": ("not-yet", (3, 6)),
}
_VALID = {
    "switch": (r"1|0|t|f|T|F|true|false|True|False|TRUE|FALSE", "true or false"),
    "number": (r"[-+]?(\d+|0x[\da-fA-F]+)", "a whole number"),
}
_NOT_FLAGS = ("unsupported-arch", "client-debug")  # variables that etcd reads by name


class BadSetting(Refused):
    """A value with which the release would not start."""

    def __init__(self, flag: str, cause: str) -> None:
        super().__init__(f"{flag} {cause}", advice=f"correct or remove {flag} in etcd's config")
        self.flag = flag


@dataclass(frozen=True)
class Target:
    """The release that settings are converted for, and what else is asked of them."""

    release: Release
    defaults: Mapping[str, str] = field(default_factory=dict)  # what a fresh host of the profile has
    keep_v2: bool = False
    changes: Mapping[str, str | None] = field(default_factory=dict)  # None removes a setting
    origin: Release | None = None  # the release that read these settings so far, if known

    def arrives_at(self, series: tuple[int, int]) -> bool:
        """Returns whether that minor's rules apply now, and are not known to have applied before."""
        return self.release >= series and not (self.origin and self.origin >= series)


@dataclass
class Converged:
    """The converted settings, with a note for the operator on each change."""

    settings: dict[str, str]
    renamed: dict[str, str] = field(default_factory=dict)  # new name by old
    bundles: dict[str, tuple[str, str]] = field(default_factory=dict)  # a file to make, from two CA files
    notes: list[str] = field(default_factory=list)

    def drop(self, flag: str, why: str) -> None:
        del self.settings[flag]
        self.notes.append(f"{flag} is removed: {why}")

    def add(self, flag: str, value: str, why: str) -> None:
        if flag not in self.settings:
            self.settings[flag] = value
            self.notes.append(f"{flag} is set to {value}: {why}")


def converge(settings: Mapping[str, str], target: Target, *, yaml: bool = False) -> Converged:
    """Returns the settings for the target, or raises BadSetting. Doing it twice changes nothing more."""
    result = Converged({flag: value for flag, value in {**settings, **target.changes}.items() if value})
    for side in ("", "peer-"):
        replace_ca(result, side, target)
    _drop_hazards(result, target)
    for flag in [flag for flag in SETTINGS if flag in result.settings and flag != "ca-file"]:
        _rename_or_drop(result, flag, target.release)
    _keep_behaviour(result, target, yaml)
    for flag, value in target.defaults.items():
        if flag not in SETTINGS or SETTINGS[flag].exists_on(target.release):
            result.add(flag, value, "a fresh host of this profile has it")
    for flag, value in result.settings.items():
        _check(result, flag, value, target.release, yaml)
    return result


def replace_ca(result: Converged, side: str, target: Target) -> None:
    """Converts `ca-file`, which demands certificates. `side` is "" for clients and "peer-" for peers."""
    old = f"{side}ca-file"
    new = f"{side}trusted-ca-file"
    demand = f"{side}client-cert-auth"
    settings = result.settings
    who = "peers" if side else "clients"
    if old not in settings:
        if new in settings and not is_true(settings.get(demand)) and target.arrives_at((3, 4)):
            result.notes.append(f"from etcd 3.4, {new} alone turns away {who} that have no certificate")
        return
    if new in settings and target.origin and target.origin >= (3, 4):
        result.drop(old, "etcd ignores it from 3.4")
        return
    ca = settings[old]
    had_new = new in settings
    if posixpath.normpath(settings.setdefault(new, ca)) != posixpath.normpath(ca):
        bundle = posixpath.join(posixpath.dirname(settings[new]), f"etcd-{side}trusted-cas.crt")
        result.bundles[bundle] = (settings[new], ca)
        result.notes.append(f"both {settings[new]} and {ca} were trusted, so {new} names {bundle}")
        settings[new] = settings[old] = bundle
    # client-cert-auth also makes a certificate's CN a user, so the client port never gains it.
    if side or is_true(settings.get(demand)):
        settings[demand] = "true"
        note = f"{old} becomes {new} with {demand}, since it also demanded certificates of {who}"
    elif target.release >= (3, 4):
        note = f"{old} becomes {new}, which from etcd 3.4 demands certificates, and before that does not"
    else:
        if not had_new:
            result.notes.append(f"{new} is added for etcd 3.4, and until then {old} demands certificates")
        return
    del settings[old]
    result.renamed[old] = new
    result.notes.append(note)


def _drop_hazards(result: Converged, target: Target) -> None:
    settings = result.settings
    if is_true(settings.get("force-new-cluster")):
        result.drop("force-new-cluster", "each start with it would throw the other members out")
    if "config-file" in settings and target.arrives_at((3, 4)):
        if target.origin:
            why = "the variable had no effect, and from etcd 3.4 it would replace all others"
            result.drop("config-file", why)
        else:
            result.notes.append("from etcd 3.4, ETCD_CONFIG_FILE makes etcd ignore every other variable")
    for flag, (value, since) in _FATAL_VALUES.items():
        if settings.get(flag) == value and target.release >= since:
            result.drop(flag, f"etcd {name_of(since)} no longer takes {value}")
    if settings.get("proxy", "off") != "off" and target.release >= V2_GONE:
        raise BadSetting("proxy", f"makes this a v2 proxy, which etcd {name_of(V2_GONE)} cannot be")


def _rename_or_drop(result: Converged, flag: str, release: Release) -> None:
    """Renames the setting once the release knows its successor, or drops it if it is gone."""
    setting = SETTINGS[flag]
    settings = result.settings
    successor, _, gate = setting.successor.partition(":")
    value = settings[flag]
    gone = setting.is_gone_on(release)
    if not successor or not SETTINGS[successor].exists_on(release) or (flag == "debug" and not gone):
        if gone and setting.removed:
            result.drop(flag, f"etcd {name_of(setting.removed.series)} dropped it, and it has no successor")
        return
    if gate:
        gates = split_pairs(settings.get(successor, "").split(","))
        gates.setdefault(gate, "true" if is_true(value) else "false")
        settings[successor] = ",".join(f"{name}={state}" for name, state in sorted(gates.items()))
    elif flag == "debug" and is_true(value):
        settings[successor] = "debug"
    elif flag == "debug" or successor in settings:
        result.drop(flag, f"{successor} now decides")
        return
    elif flag.endswith("addr"):
        secure = ("peer-cert-file" if flag.startswith("peer") else "cert-file") in settings
        settings[successor] = f"{'https' if secure else 'http'}://{value}"
    else:
        settings[successor] = value
    del settings[flag]
    result.renamed[flag] = successor
    result.notes.append(f"{flag} becomes {setting.successor.replace(':', ' ')}")


def _keep_behaviour(result: Converged, target: Target, yaml: bool) -> None:
    """Spells out what was a default before and is no longer."""
    if target.keep_v2 and target.release >= V2_GONE:
        raise Refused(
            f"etcd {name_of(V2_GONE)} and later have no v2 API, so it cannot be kept",
            advice="go `--to 3.5` while a client needs v2; for `convert-config`, leave out --keep-v2",
        )
    if target.keep_v2 and target.release >= V2_OFF_BY_DEFAULT:
        result.add("enable-v2", "true", "from etcd 3.4 the v2 API is otherwise off")
    if yaml and target.release.series == (3, 4) and target.arrives_at((3, 4)):
        result.add("enable-grpc-gateway", "true", "etcd 3.4 otherwise turns it off when given a config file")
    if yaml and target.arrives_at((3, 3)) and result.settings.get("auto-compaction-retention", "0") != "0":
        result.add("auto-compaction-mode", "periodic", "a config file has no default for it")


def _check(result: Converged, flag: str, value: str, release: Release, yaml: bool) -> None:
    if flag not in SETTINGS:
        if flag not in _NOT_FLAGS:
            close = []
            if len(result.notes) < 50:  # each search is slow, and a wrong file may have thousands of keys
                close = difflib.get_close_matches(flag, SETTINGS, n=1, cutoff=0.8)
            hint = f" (did you mean {close[0]}?)" if close else ""
            result.notes.append(f"{key_name(flag)} is kept, but it is no setting that etcdlift knows{hint}")
        return
    if release < (since := SETTINGS[flag].since):
        result.notes.append(f"{flag} is kept, but has no effect before etcd {name_of(since.series)}")
    if "$" in value or "`" in value:  # for a shell to work out
        return
    pattern, expected = _VALID.get(kind_of(flag), ("", ""))
    if yaml and kind_of(flag) == "switch":
        pattern += "|(?i:yes|no|on|off|y|n)"
    if pattern and not re.fullmatch(pattern, value):
        if release >= (3, 3):
            raise BadSetting(flag, f"must be {expected}, and with its value etcd {release} would not start")
        result.notes.append(f"{flag} must be {expected}: etcd 3.3 will not start with its value")
    if flag in ("listen-client-urls", "listen-peer-urls") and release >= (3, 2):
        for address in re.findall(r"https?://([^\s,/\[]+):\d+", with_logins(value, "")):
            if not _can_bind(address):
                raise BadSetting(flag, f"names {address}, but from etcd 3.2 it takes only IP addresses")


def _can_bind(address: str) -> bool:
    try:
        return address == "localhost" or ipaddress.ip_address(address) is not None
    except ValueError:
        return False
