"""Requires that a command fails part-way only for a cause that it could not have seen before it began."""

from tests.soak.clients import Watcher, Writer
from tests.soak.judge_base import Guilty


def require_cause(words, output, neighbours, members):
    """Judges exit status 1 at a sound site. An unlisted client may show only once the listed ones stop."""
    error = output.get("error") or output.get("summary", "")
    error += "".join(cluster["summary"] for cluster in output.get("clusters", ()))
    # A lone member's clients can be given another URL only once the new member has joined.
    if members == 1 and "--with" in words and "[connected-clients]" in error:
        return
    if not any(_is_named(client, error) for client in neighbours if client.active):
        raise Guilty(f"`{' '.join(words)}` fails part-way, although nothing was wrong: {error}")


def _is_named(client, error):
    if isinstance(client, Watcher):
        return "watch" in error
    return isinstance(client, Writer) and client.prefix in error
