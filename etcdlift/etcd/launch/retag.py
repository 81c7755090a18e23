"""Gives etcd's container another image, in the place where the present one is written."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from etcdlift.base import Refused
from etcdlift.etcd.launch.rewrite import drop_in, drop_in_path
from etcdlift.etcd.launch.startup import Startup
from etcdlift.hosts.runtime.wrappers import Manifest
from etcdlift.spec.formats.container import split_image
from etcdlift.spec.formats.unit_file import expanded_words

_PACKAGED = ("/usr/lib/", "/usr/share/", "/lib/", "/run/")  # a package or a generator writes these again
_VERSION = re.compile(r"\d+\.\d+\.\d+")


def with_image(startup: Startup, edits: Mapping[str, str], image: str) -> dict[str, str]:
    """Returns the edits, with those that change the image. Raises Refused if no way changes only that."""
    assert startup.after
    before = startup.after(edits)
    assert before.container
    if before.container.image == image:
        return dict(edits)
    for more in _ways(before, image):
        after = startup.after({**edits, **more})
        if after.container and after.container.image == image and _settings(after) == _settings(before):
            return {**edits, **more}
    raise Refused(
        f"found no place in which to change the image {before.container.image}",
        advice=f"have {before.words_source} use `run` with the image written out, or give `binaries.install`",
    )


def _settings(startup: Startup) -> object:
    return startup.flags, {name: value for name, value in startup.environment.items() if _is_setting(name)}


def _is_setting(name: str) -> bool:
    is_of_image = "_IMAGE" in name or name.endswith(("_VERSION", "_VER", "_TAG"))
    return name.startswith("ETCD_") and not is_of_image


def _ways(startup: Startup, image: str) -> Iterator[dict[str, str]]:
    """Yields edits that may do it, the plainest first."""
    assert startup.command and startup.container
    if isinstance(startup.definition, Manifest):
        yield {startup.definition.path: startup.definition.pod.with_image(image).text}
        return
    old = startup.container.image
    parts = dict(zip(split_image(old), split_image(image), strict=True))
    versions = [_VERSION.search(split_image(each)[1]) for each in (old, image)]
    if versions[0] and versions[1]:
        parts.setdefault(versions[0][0], versions[1][0])
    parts = {was: new for was, new in parts.items() if was and was != new}
    parts[old] = image
    editable = {path: text for path, text in startup.texts.items() if not path.startswith(_PACKAGED)}
    yield _replaced(editable, {old: image}, r"(?<![\w./:@-])")
    yield _replaced(editable, parts, r"""(?:(?<==)|(?<==["'])|(?<=:-))""")
    if not startup.unit_name:
        return
    path = drop_in_path(startup)
    variables = {name: parts.get(value, value) for name, value in startup.unit.environment.items()}
    yield {path: drop_in(startup, startup.flags, variables)}
    if not startup.definition:
        known = startup.unit.environment | startup.environment
        head = [image if expanded_words([word], known) == [old] else word for word in startup.command.head]
        changed = replace(startup, command=replace(startup.command, head=tuple(head)))
        yield {path: drop_in(changed, startup.flags, startup.unit.environment, new_command=True)}


def _replaced(texts: Mapping[str, str], values: Mapping[str, str], lead: str) -> dict[str, str]:
    pattern = re.compile(lead + f"({'|'.join(map(re.escape, values))})" + r"(?![\w./:@-])")
    new = {path: pattern.sub(lambda match: values[match[1]], text) for path, text in texts.items()}
    return {path: text for path, text in new.items() if text != texts[path]}
