"""Where new etcd binaries come from."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from etcdlift.spec.base import Section


def _exact_release(value: object) -> str:
    match = re.fullmatch(r"v?(\d{1,4}\.\d{1,4}\.\d{1,6})", str(value).strip(), re.ASCII)
    if not match:
        raise ValueError(f"{value!r} is not an exact release such as 3.4.16")
    return match[1]


def _digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()):
        raise ValueError("a SHA-256 checksum is 64 hexadecimal digits")
    return text.strip().lower()


def _without_blanks(digests: object) -> object:
    return {k: v for k, v in digests.items() if v is not None} if isinstance(digests, dict) else digests


ExactRelease = Annotated[str, BeforeValidator(_exact_release)]
Digests = Annotated[
    dict[ExactRelease, Annotated[str, AfterValidator(_digest)]], BeforeValidator(_without_blanks)
]


class BinarySource(Section):
    """Where new etcd binaries come from: one of `folder`, `url`, `image` and `install`."""

    folder: str | None = None
    """A folder on the control machine with release tarballs or unpacked releases, named by version.
    With no source given, ~/.local/share/etcdlift/binaries."""
    url: str | None = None
    """Where the control machine downloads a release tarball, with `{version}` standing for 3.4.16."""
    sha256: Digests = Field(default_factory=dict)
    """The checksum of each release's tarball. With `url`, these are the releases on offer."""
    image: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:/{}-]*$")
    """For containers and static pods: the image of each release, with `{version}` standing for 3.4.16."""
    install: str | None = None
    """A shell command that installs `{version}` on a host whose member is stopped."""
    stage: str | None = None
    """With `install`: a command that fetches `{version}`, installs nothing, and fails if it cannot be had."""
    revert: str | None = None
    """With `install`: a command that puts the old `{version}` back. By default `install` itself."""
    releases: list[ExactRelease] = Field(default_factory=list)
    """With `install` or `image`: the releases on offer. `image` can do without."""

    @model_validator(mode="after")
    def _one_complete_source(self) -> Self:
        given = [name for name in ("folder", "url", "image", "install") if getattr(self, name)]
        if len(given) > 1:
            raise ValueError(f"give one source of binaries, not {' and '.join(given)}")
        if self.url and not (re.match(r"https?://", self.url) and "{version}" in self.url):
            raise ValueError("`url` must begin with https:// or http:// and contain {version}")
        if self.url and re.match(r"https?://[^/]*@", self.url):
            raise ValueError("`url` must hold no password: download the tarballs yourself and use `folder`")
        if self.url and not self.sha256:
            raise ValueError("`url` needs `sha256`, the checksum of each release's tarball")
        if self.sha256 and not (self.url or self.folder):
            raise ValueError("`sha256` goes with `url` or `folder`")
        if self.install and not (self.stage and self.releases and "{version}" in self.install):
            raise ValueError("`install` needs {version} in it, a `stage` command and a list of `releases`")
        if self.image and not re.fullmatch(r"[^{}]+:[\w.-]*\{version\}[\w.-]*", self.image):
            raise ValueError("`image` must have {version} in its tag, as in quay.io/coreos/etcd:v{version}")
        if not self.install and (self.stage or self.revert or (self.releases and not self.image)):
            raise ValueError("`stage`, `revert` and `releases` go with `install`")
        return self
