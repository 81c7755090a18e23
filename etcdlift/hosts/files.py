"""Files on a host: reading them, planning an edit, and replacing them atomically."""

import base64
import hashlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote

from etcdlift.base import Refused
from etcdlift.hosts.host import CHUNK, Host
from etcdlift.spec.formats.text_file import MAX_BYTES, decode, decode_as

Content = bytes | Path | Callable[[], Iterator[bytes]]  # a function starts afresh at each call

_MISSING = 44
# `say` starts no program for a value of one line.
_EMIT = f"""emit() {{ printf '%s ' "$1"; head -c {MAX_BYTES + 1} | base64 -w0; echo; }}
say() {{ case $2 in *'\n'*) printf %s "$2" | emit "$1";; *) printf '%s =%s\\n' "$1" "$2";; esac; }}
file() {{ test -e "$1" || return 0
  test ! -d "$1" && test -r "$1" || {{ echo "$1 is not a readable file" >&2; exit 1; }}
  say path "$1"; emit file < "$1"; }}
"""
_LET_READ = "let the SSH account read it, or use sudo (`ssh.sudo`)"


def exists(host: Host, path: str) -> bool:
    return _output_unless_missing(host, _unless_missing(path), f"look for {path}") is not None


def _output_unless_missing(host: Host, script: str, what: str, advice: str = _LET_READ) -> bytes | None:
    """Returns what the script prints, or None if it exits with _MISSING. Raises Refused if it fails."""
    result = host.run(script, what, check=False)
    if result.status not in (0, _MISSING):
        raise Refused(f"could not {what}: {result.stderr}", host=host.name, advice=advice)
    return result.stdout if result.ok else None


def _unless_missing(path: str) -> str:
    """Returns a script that exits if there is no such file. `test -e` fails on a forbidden folder too.

    So it asks the nearest parent that exists. The words of `stat` differ between systems.
    """
    return f"""test -e {quote(path)} || {{
parent=$(readlink -m -- {quote(path)}) || exit 1
while name=${{parent##*/}}; parent=${{parent%/*}}; ! test -e "${{parent:-/}}"; do :; done
test -d "$parent/" || exit {_MISSING}
if test -x "$parent/" && ! ls -f -- "$parent/" 2>/dev/null | grep -qxF -- "$name"; then exit {_MISSING}; fi
stat -L -- {quote(path)} >/dev/null || exit 1; }}"""


def files_in(host: Host, folder: str) -> list[str] | None:
    """Returns the paths of a directory's files and links to files, sorted. None if it is no directory."""
    script = f"""test -d {quote(folder)} || exit {_MISSING}
cd -- {quote(folder)} && ls >/dev/null || exit
for name in * .*; do test ! -f "$name" || printf '%s\\0' "$name"; done"""
    advice = "let the SSH user read it, or set `ssh.sudo`"
    listing = _output_unless_missing(host, script, f"list {folder}", advice)
    if listing is None:
        return None
    names = listing.decode(errors="replace").split("\0")[:-1]
    return [f"{folder.rstrip('/')}/{name}" for name in sorted(names)]


def read_if_present(host: Host, path: str) -> bytes | None:
    """Returns a small file, such as a config or a certificate, or None if there is none."""
    script = f"{_unless_missing(path)}; head -c {MAX_BYTES + 1} -- {quote(path)}"
    content = _output_unless_missing(host, script, f"read {path}")
    if content and len(content) > MAX_BYTES:
        advice = "check that this is the right file, and shorten it"
        raise Refused(f"{path} is larger than the limit of {MAX_BYTES} bytes", host=host.name, advice=advice)
    return content


def read(host: Host, path: str) -> bytes:
    content = read_if_present(host, path)
    if content is None:
        advice = "put it there, or correct its path in etcd's config or the cluster file"
        raise Refused(f"there is no file {path}", host=host.name, advice=advice)
    return content


def download(host: Host, paths: Mapping[str, str], folder: Path) -> dict[str, Path]:
    """Copies those of the files that exist into a local folder, each under its key. Returns the copies."""
    found = {name: path for name, path in paths.items() if exists(host, path)}
    for name, path in found.items():
        with (folder / name).open("wb") as file:
            file.writelines(host.stream(f"cat -- {quote(path)}", f"read {path}"))
    return {name: folder / name for name in found}


def read_text(host: Host, path: str) -> str:
    """Returns a UTF-8 file, with its line ends and any byte order mark."""
    return decode_as(read(host, path), f"{host.name}:{path}", "utf-8")


def write(
    host: Host,
    path: str,
    content: Content,
    *,
    mode: int = 0o600,
    like: str | None = None,
    aside: str | None = None,
    twin: str | None = None,
) -> None:
    """Replaces a file whole or not at all, following a symbolic link.

    Owner, mode, ACL and SELinux label come from the old file, else from the file `like`; with neither,
    it gets `mode`. The old file stays as `aside`, unless that exists already.
    Nothing is sent if the file `twin` on the host turns out to have this very content.
    """
    digest = hashlib.sha256()
    for piece in pieces(content):
        digest.update(piece)
    is_whole = f"""test "$(sha256sum < "$new")" = '{digest.hexdigest()}  -'"""
    script = _replacing(path, is_whole, mode, like, aside)
    if not (twin and host.change(f"exec < {quote(twin)}; {script}", f"write {path}", check=False).ok):
        host.change(script, f"write {path}", stdin=pieces(content))


def copy(
    host: Host,
    source: str,
    path: str,
    *,
    mode: int = 0o600,
    like: str | None = None,
    aside: str | None = None,
) -> None:
    """Does what `write` does, with the content of another file on the host."""
    # cmp is many times quicker than two checksums, but a host need not have it.
    is_whole = f"""cmp -s "$new" - < {quote(source)} 2>/dev/null ||
test "$(sha256sum < "$new")" = "$(sha256sum < {quote(source)})\""""
    script = _replacing(path, is_whole, mode, like, aside)
    host.change(f"exec < {quote(source)}; {script}", f"copy {source} to {path}")


def _replacing(path: str, is_whole: str, mode: int, like: str | None, aside: str | None) -> str:
    """Returns a script that replaces the file with stdin. `is_whole` is a shell test of the file $new."""
    folder = quote(posixpath.dirname(path) or ".")
    return f"""set -e
test -d {folder} || mkdir -p -- {folder}
file=$(readlink -f -- {quote(path)}); new="$file.etcdlift-new"; model=$file
test -e "$model" || model={quote(like or "")}
trap 'rm -f -- "$new"' EXIT
rm -f -- "$new"; (umask 077; cat > "$new")
{is_whole} || {{ echo "it arrived incomplete" >&2; exit 1; }}
if test -e "$model"; then
  cp -aL --attributes-only -- "$model" "$new"; chown --reference="$model" -- "$new"; touch -- "$new"
  label=$(stat -Lc %C -- "$model" 2>/dev/null) || label=
  test -z "$label" || test "$label" = "$(stat -c %C -- "$new")" || chcon "$label" -- "$new"
else chmod {mode:o} -- "$new"; fi
aside={quote(aside or "")}
if test -n "$aside" && test -e "$file" && ! test -e "$aside"; then
  ln -- "$file" "$aside" 2>/dev/null || {{ cp -a -- "$file" "$aside.part"; mv -- "$aside.part" "$aside"; }}
fi
sync -- "$new"; mv -f -- "$new" "$file"; trap - EXIT; sync -- "${{file%/*}}/"
"""


def pieces(content: Content) -> Iterator[bytes]:
    """Yields the content from its start, without holding a whole file in memory."""
    if isinstance(content, Path):
        with content.open("rb") as file:
            yield from iter(lambda: file.read(CHUNK), b"")
    else:
        yield from [content] if isinstance(content, bytes) else content()


class Answer:
    """Runs one script, and holds what it gave to `emit TAG` on stdin, `say TAG VALUE` and `file PATH`."""

    def __init__(self, host: Host, script: str, what: str) -> None:
        self._fields: dict[str, str] = {}
        self.files: dict[str, str] = {}
        for line in host.run(_EMIT + script, what).stdout.split(b"\n"):
            word, _, value = line.partition(b" ")
            tag = word.decode(errors="replace")
            content = value[1:] if value.startswith(b"=") else base64.b64decode(value)
            if tag == "file":
                self.files[self["path"]] = decode(content, f"{host.name}:{self['path']}")
            else:
                self._fields[tag] = content.decode(errors="replace").removesuffix("\n")

    def __getitem__(self, tag: str) -> str:
        return self._fields.get(tag, "")


def read_files(host: Host, paths: Iterable[str]) -> dict[str, str]:
    """Returns the text of those files that exist, by path."""
    script = "".join(f"file {quote(path)}\n" for path in paths)
    return Answer(host, script, "read the config").files if script else {}


@dataclass(frozen=True)
class FileEdit:
    """A planned change to one text file."""

    host: Host
    path: str
    old: str | None = field(repr=False)  # None for a file to create
    new: str = field(repr=False)
    notes: tuple[str, ...] = ()
