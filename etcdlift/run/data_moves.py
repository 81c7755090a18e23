"""Shell scripts that move a member's folders. Each may be interrupted at any command, and run again.

A host that reboots half-way starts etcd on whatever is there. So all old folders leave before a new one
arrives, the v3 file is never there without its own WAL, and what such an etcd wrote is set aside too.
"""

from collections.abc import Sequence
from shlex import quote

from etcdlift.etcd.launch.data_layout import DataLayout, Folder

_SEGMENTS = f"{'?' * 16}-{'?' * 16}.wal"
_ETCD_FILES = {"snap": "db db.tmp* *.snap *.snap.*", "wal": f"{_SEGMENTS}* [01].tmp"}
# etcd empties a WAL directory in which it finds no *.wal, with what we set aside there. This one stops it.
_GUARD = "etcdlift-guard.wal"
TOOLS = """set -e
move() { mv -T --backup=numbered -- "$1" "$2"; }
there() { test -e "$1" || test -L "$1"; }
"""


def spread(layout: DataLayout, member: str, owner: str, *, keep: bool = False) -> str:
    """Stages the new folder `member` part by part, each on its own disk. With `keep`, `member` is copied.

    A part gets its staged name only once it is whole, and the first part gets it last.
    """
    script = TOOLS
    for folder in reversed(layout.folders):
        source = quote(member if folder.part == "member" else f"{member}/{folder.part}")
        path = quote(folder.path)
        staged = quote(folder.staged)
        part = quote(f"{folder.staged}.part")
        script += make_directory(folder.home, owner)
        script += f"rm -rf -- {staged} {part}; {'cp -a' if keep else 'mv'} -T -- {source} {part}\n"
        if keep and folder.part == "member" and len(layout.folders) > 1:
            script += f"rm -rf -- {part}/wal\n"
        script += f"""if test -e /sys/fs/selinux/enforce && test -e {path}; then
  chcon -R --reference={path} -- {part} || :
fi
find {part} -exec sync -- {{}} +; move {part} {staged}; sync -- {quote(folder.home)}
"""
    return script


def make_directory(path: str, owner: str) -> str:
    """Makes a directory for etcd, unless it exists. Missing parents become that owner's too."""
    return f"""make() {{ test -d "$1" || {{ make "$(dirname -- "$1")" 755; mkdir -m "$2" -- "$1"
  chown -- {quote(owner)} "$1"; restorecon "$1" 2>/dev/null || :; }}; }}; make {quote(path)} 700
"""


def discard_staged(folders: Sequence[Folder]) -> str:
    paths = (quote(f"{folder.staged}{end}") for folder in folders for end in ("", ".part", ".work"))
    return f"rm -rf -- {' '.join(paths)}\n"


def swap(folders: Sequence[Folder], suffix: str) -> str:
    """Sets the folders aside under `suffix`, and puts the staged ones in their place."""
    return _exchange([(folder, folder.staged, folder.spare(suffix)) for folder in folders])


def undo_swap(folders: Sequence[Folder], suffix: str) -> str:
    """Puts back what was set aside under `suffix`, however far the swap came. The new data is set aside."""
    script = _exchange([(f, f.spare(suffix), f.spare(f"{suffix}.undone")) for f in folders])
    for folder in folders:
        if folder.in_place:
            script += _move_in(folder, f"{folder.spare(suffix)}.part")
        undone = quote(folder.spare(f"{suffix}.undone"))  # from now on it shows that the old data is in place
        script += f"there {undone} || ! test -d {quote(folder.staged)} || mkdir -m 700 -- {undone}\n"
    return script


def set_aside(layout: DataLayout, suffix: str) -> str:
    """Leaves no data, and leaves an empty folder wherever a link or a setting may lead."""
    script = TOOLS
    for folder in layout.folders:
        path = quote(folder.path)
        aside = quote(folder.spare(suffix))
        script += f"if there {path}; then\n"
        if folder.in_place or (folder.part == "member" and not layout.member_is_link):
            script += _move_out(folder, folder.spare(suffix))
        else:
            # The empty one is made first, since nothing would know its owner after a kill.
            empty = quote(folder.spare("empty"))
            script += f"""rm -rf -- {empty}; mkdir -m 700 -- {empty}; chown --reference={path} -- {empty}
test ! -e /sys/fs/selinux/enforce || chcon --reference={path} -- {empty} || :
move {path} {aside}
fi; if there {empty}; then move {empty} {path}; sync -- {quote(folder.home)}
"""
        script += "fi\n"
    return script


def find_old_data(folders: Sequence[Folder], suffix: str, *, unswapped: str) -> str:
    """Prints `db` and `wal` for what it finds of the data that the swap replaced, or was to replace.

    The data may also be in place, if the swap has been undone or the shell test `unswapped` holds of "$new".
    """
    script = TOOLS
    script += 'has() { what=$1; shift; for f; do if test -f "$f"; then echo "$what"; return; fi; done; }\n'
    for folder in folders:
        path = quote(folder.path)
        aside = quote(folder.spare(suffix))
        # A folder that was renamed is in one place, whole. Files that were moved one by one may be in two.
        left = f"there {aside}.undone || " if folder.in_place else ""
        script += f"""set -- {aside} {aside}.part; new={quote(folder.staged)}
if {left}{{ ! there {aside} && {{ there {aside}.undone || {unswapped}; }}; }}; then set -- "$@" {path}; fi
"""
        finds = {
            "member": 'has db "$d/snap/db"; has wal "$d"/*/*.wal',
            "snap": 'has db "$d/db"',
            "wal": f'has wal "$d"/{_SEGMENTS}',
        }
        script += f"for d; do {finds[folder.part]}; done\n"
    return script


def _exchange(moves: Sequence[tuple[Folder, str, str]]) -> str:
    """Sets each folder aside and moves its source in. A folder whose source is gone is left alone."""
    script = TOOLS
    for folder, source, aside in moves:
        script += f"if test -d {quote(source)}; then\n{_move_out(folder, aside)}fi\n"
    return script + "".join(_move_in(folder, source) for folder, source, _ in reversed(moves))


def _move_out(folder: Folder, target: str) -> str:
    """Moves the folder to `target`, which exists afterwards even if there was nothing to move."""
    path = quote(folder.path)
    aside = quote(target)
    home = quote(folder.home)
    if not folder.in_place:
        return f"""if ! there {path}; then there {aside} || mkdir -m 700 -- {aside}
elif there {aside}; then move {path} {aside}.stray
else move {path} {aside}; fi; sync -- {home}
"""
    guard = f"; touch {_GUARD}" if folder.part == "wal" else ""
    return f"""if ! there {aside}; then
  mkdir -p -m 700 -- {aside}.part; cd -- {path}{guard}
  for file in {_ETCD_FILES[folder.part]}; do
    there "$file" || continue
    to={aside}.part/"$file"; ! there "$to" || to=$to.stray; move "$file" "$to"
  done
  cd /; sync -- {aside}.part; move {aside}.part {aside}; sync -- {home}
fi
"""


def _move_in(folder: Folder, source: str) -> str:
    path = quote(folder.path)
    source = quote(source)
    home = quote(folder.home)
    if not folder.in_place:
        return f"if test -d {source}; then move {source} {path}; sync -- {home}; fi\n"
    return f"""if test -d {source}; then
  for file in {source}/*; do ! there "$file" || move "$file" {path}/"${{file##*/}}"; done
  for file in {path}/{_SEGMENTS}; do ! there "$file" || rm -f -- {path}/{_GUARD}; done
  rmdir -- {source}; sync -- {home}
fi
"""
