"""Text files as people save them."""

import json
from pathlib import Path

from etcdlift.base import BadFile

MAX_BYTES = 1024 * 1024
BOM = "\ufeff"


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        advice = "check the path, and that this user may read the file"
        raise BadFile(str(path), None, f"cannot be read: {error.strerror}", advice=advice) from None


def decode(data: bytes, source: str) -> str:
    """Returns the text of UTF-8, with any BOM kept for edits, or of the UTF-16 that Windows tools write."""
    check_size(len(data), source)
    text = decode_as(data, source, json.detect_encoding(data).removesuffix("-sig"))
    if "\0" in text:
        cause = "there is a NUL byte, so this is not text"
        raise BadFile(
            source, line_at(text, text.index("\0")), cause, advice="give a text file, saved as UTF-8"
        )
    return text


def decode_as(data: bytes, source: str, encoding: str) -> str:
    """Returns the text. Raises BadFile with the line of the first byte that does not fit the encoding."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadFile(source, line, "this is not UTF-8 text", advice="save the file as UTF-8") from None


def check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        advice = "check that this is the right file, and shorten it"
        raise BadFile(source, None, "it is larger than the limit of 1 MiB", advice=advice)


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def unix_lines(text: str) -> str:
    """Returns the text with Unix line ends, and without a byte order mark."""
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")
