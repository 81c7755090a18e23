"""Masks what may be a secret or a stored value in an application's log, whose layout is not known."""

import re

from etcdlift.base import printable
from etcdlift.spec.formats.spelling import with_logins

_HIDDEN = "<hidden>"
_LONGEST_LINE = 400
_SECRET_NAME = r"(?:pass(?:word|wd|phrase)|secret|token|credential|authorization|[-_ ]key|\bpin|\bvalue)"
_SETTING = rf"""{_SECRET_NAME}[\w-]{{0,40}}+(?: \d++)?\\?["']?\s*+[=:]"""
_AFTER_NAME = re.compile(
    rf"({_SETTING}|-{_SECRET_NAME}\s|\b(?:bearer|basic|password)\s(?=\S*[\d'\"])).*", re.I
)
_IN_CONFIG = re.compile(rf"""{_SETTING}[ \t]*+(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"',}}]+))""", re.I)
_OBJECT = re.compile(r"(?<!^)(\{|map\[).*")  # a brace that begins the line is the log's own JSON
_ENCODED = re.compile(r"[A-Za-z0-9+/]{40,}=*|[A-Za-z0-9]{20,}=*")
_PEM = re.compile(r"-----BEGIN.*?(?:-----END[^\n]*|\Z)", re.S)


def masked(log: str, config: str = "") -> str:
    """Returns the log, safe to print. The secrets in its application's `config` are masked anywhere."""
    secrets = {value for found in _IN_CONFIG.findall(config) for value in found if len(value) >= 4}
    for secret in sorted(secrets, key=len, reverse=True):
        log = log.replace(secret, _HIDDEN)
    return "\n".join(map(_masked_line, _PEM.sub(_HIDDEN, log).splitlines()))


def _masked_line(line: str) -> str:
    line = _AFTER_NAME.sub(rf"\1{_HIDDEN}", with_logins(line, f"{_HIDDEN}@"))
    line = _ENCODED.sub(_unless_a_word, _OBJECT.sub(rf"\1{_HIDDEN}", line))
    return printable(line.expandtabs(2))[:_LONGEST_LINE]


def _unless_a_word(found: re.Match[str]) -> str:
    return _HIDDEN if re.search(r"[\d+=]", found[0]) else found[0]
