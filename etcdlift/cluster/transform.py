"""A transform gives keys another form in v3. Its functions are not trusted: each result is checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from etcdlift.base import to_bytes

T = TypeVar("T", str, bytes)


def _same_key(key: str) -> str:
    return key


def _same_value(path: str, value: bytes) -> bytes:
    return value


def _no_lock(key: str, lease: int) -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class Transform:
    """Pure functions, in pairs that undo each other exactly. One may raise for a key that does not fit."""

    # Given a v2 path, returns a v3 key in the same directory, or None for a key that gets no copy.
    key_to_v3: Callable[[str], str | None] = _same_key
    key_to_v2: Callable[[str], str] = _same_key
    # Both are given the key's v2 path, and its value.
    value_to_v3: Callable[[str, bytes], bytes] = _same_value
    value_to_v2: Callable[[str, bytes], bytes] = _same_value
    # Given a v3 key and the id of its lease: whether it is a lock, which does not go back to v2.
    is_lock: Callable[[str, int], bool] = _no_lock


class Unfit(Exception):
    """A key has no other form. The text completes a sentence about the transform, and quotes no value."""


def v3_key(transform: Transform, path: str) -> str | None:
    """Returns the v3 key, if there is to be one. Since it must lead back, no other path gets the same."""
    key = _call("key_to_v3", transform.key_to_v3, path)
    if key is None:
        return None
    key = _checked("key_to_v3", key, str)
    folder, _, name = key.rpartition("/")
    if folder != path.rpartition("/")[0] or not name or not key.startswith("/"):
        raise Unfit("gives it a key outside its directory")
    if _call("key_to_v2", transform.key_to_v2, key) != path:
        raise Unfit("does not give its name back in `key_to_v2`")
    return key


def v3_value(transform: Transform, path: str, value: bytes) -> bytes:
    new = _checked("value_to_v3", _call("value_to_v3", transform.value_to_v3, path, value), bytes)
    if _call("value_to_v2", transform.value_to_v2, path, new) != value:
        raise Unfit("does not give its value back in `value_to_v2`")
    return new


def v2_form(transform: Transform, key: str, value: bytes) -> tuple[str, bytes]:
    """Returns the v2 path and value that the transform would turn into this v3 key and value."""
    path = _checked("key_to_v2", _call("key_to_v2", transform.key_to_v2, key), str)
    if v3_key(transform, path) != key:
        raise Unfit("does not give its name back in `key_to_v3`")
    old = _checked("value_to_v2", _call("value_to_v2", transform.value_to_v2, path, value), bytes)
    if v3_value(transform, path, old) != value:
        raise Unfit("does not give its value back in `value_to_v3`")
    return path, old


def is_lock(transform: Transform, key: str, lease: int) -> bool:
    """Takes a key for data unless the transform clearly says otherwise, since a lock is thrown away."""
    try:
        return bool(lease) and _call("is_lock", transform.is_lock, key, lease) is True
    except Unfit:
        return False


def _call(name: str, function: Callable[..., object], *arguments: object) -> object:
    """Calls the function twice, since every pass and every later command must get the same result."""
    try:
        result = function(*arguments)
        is_steady = function(*arguments) == result
    except (Exception, SystemExit) as error:
        raise Unfit(f"raises {type(error).__name__} in `{name}`") from None  # its text may quote the value
    if not is_steady:
        raise Unfit(f"gives another result each time in `{name}`")
    return result


def _checked(name: str, result: object, expected: type[T]) -> T:
    if not isinstance(result, expected):
        raise Unfit(f"returns {type(result).__name__} from `{name}`, not {expected.__name__}")
    if isinstance(result, str) and not result.isascii():
        _call(name, to_bytes, result)
    return result
