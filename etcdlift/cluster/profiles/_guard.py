"""Turns the faults of another package's profile into refusals, which an outage knows how to end on."""

import traceback
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from etcdlift.base import LiftError, Refused
from etcdlift.cluster.addresses import Probe
from etcdlift.cluster.client import ConfigFile, Layout
from etcdlift.cluster.profile import Profile

_ADVICE = "correct that package, and run this again"
_REWRITES = ("to_v3", "to_json", "to_protobuf")
_RETURNS = {"layout": Layout, "endpoints": list, "probes": list, "merge_parts": str}
_RETURNS |= dict.fromkeys(_REWRITES, str)


def guarded(profile: Profile, title: str) -> Profile:
    """Returns the profile with each of its functions checked. `title` names it in messages."""
    if profile.to_v3 and not profile.config_paths:  # a client with no `config` would be started again on v2
        raise Refused(f"{title} has `to_v3`, but no `config_paths`", advice=_ADVICE)
    if any(isinstance(names, str) for names in profile.services):
        raise Refused(f'{title} must give `services` as sets of names, like (("app",),)', advice=_ADVICE)
    values = {field.name: getattr(profile, field.name) for field in fields(profile)}
    functions: dict[str, Any] = {
        name: _guard(value, name, title) for name, value in values.items() if callable(value)
    }
    return replace(profile, **functions)


def _guard(function: Callable[..., Any], name: str, title: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            result = function(*arguments)
        except LiftError:
            raise
        except (Exception, SystemExit) as error:
            fault = f"raised {type(error).__name__} at {_place(error)}"  # its text may quote a secret
        else:
            if isinstance(result, _RETURNS.get(name, object)):
                return result
            fault = f"returned {type(result).__name__}, not {_RETURNS[name].__name__}"
        raise Refused(f"{title} failed: `{name}` {fault}", advice=_ADVICE)

    def rewrite(config: ConfigFile) -> str:
        """A config counts as rewritten once the function leaves it as it is."""
        text: str = call(config)
        if text != config.text and call(replace(config, text=text)) != text:
            what = f"{title} failed: `{name}` changes its own result for {config.source} again"
            raise Refused(what, advice=_ADVICE)
        return text

    def probes(config: ConfigFile) -> list[Probe]:
        return [replace(p, objection=_guard(p.objection, "objection", title)) for p in call(config)]

    if name in _REWRITES:
        return rewrite
    return probes if name == "probes" else call


def _place(error: BaseException) -> str:
    """Returns the line of the profile's own function at which it failed."""
    frame = traceback.extract_tb(error.__traceback__)[:2][-1]
    return f"{Path(frame.filename).name}, line {frame.lineno}"
