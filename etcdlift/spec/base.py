"""The base model and the field types that the cluster file's sections share."""

import re
from typing import Annotated

import pydantic

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = r"(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)"
_LONGEST = 9_000_000_000  # seconds: etcd's longest lease


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: object) -> object:
        """Reads `hosts:` with nothing after it as left out. A key that may be null stays, to override."""
        if not isinstance(data, dict):
            return data
        not_nullable = {name for name, field in cls.model_fields.items() if field.default is not None}
        return {key: value for key, value in data.items() if value is not None or key not in not_nullable}


def parse_duration(value: object) -> float:
    """Returns seconds, from a number of seconds or a Go-style duration such as 1h30m."""
    text = str(value).strip()
    if re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?", text):
        seconds = float(text)
    elif re.fullmatch(rf"[-+]?({_PART})+", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
        seconds = -seconds if text.startswith("-") else seconds
    else:
        raise ValueError(f"{text!r} is not a duration: write it like 300s, 10m or 1h30m")
    if abs(seconds) > _LONGEST:
        raise ValueError(f"{text!r} is too long: the limit is {_LONGEST} seconds")
    return seconds


def format_duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("m", 60)):
        if seconds and seconds % size == 0:
            return f"{int(seconds // size)}{unit}"
    return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"


def _not_negative(seconds: float) -> float:
    if seconds < 0:
        raise ValueError("must not be negative")
    return seconds


def _absolute(path: str) -> str:
    if not path.startswith("/") or re.search(r"[\x00-\x1f]", path):
        raise ValueError(f"{path!r} must be an absolute path on the host")
    return path


SignedDuration = Annotated[
    float,
    pydantic.BeforeValidator(parse_duration),
    pydantic.PlainSerializer(format_duration, return_type=str),
    pydantic.WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number"}], "examples": ["90s", "10m"]}),
]
Duration = Annotated[SignedDuration, pydantic.AfterValidator(_not_negative)]
HostPath = Annotated[str, pydantic.AfterValidator(_absolute)]
