"""What a restore may meet besides a backup's id: a reinstalled host, and a plain snapshot."""

import shutil
import tempfile
from pathlib import Path

from tests.soak.wrongs import Wrong


def reinstall(operator, host):
    """Takes etcd's data, config and programs away. The certificates stay, since a plain backup has none."""
    host.stop()
    kept = Path(tempfile.mkdtemp(dir=operator.lab.folder))
    paths = [host.data_dir, host.etcd_config, *host.binary.parent.glob("etcd*")]
    for number, path in enumerate(paths):
        shutil.move(path, kept / str(number))
    operator.judge.excused[host.name] = "it has been reinstalled"

    def repair():
        """Puts all that back, unless a restore has given the host a member."""
        del operator.judge.excused[host.name]
        if (host.data_dir / "member").exists():
            return ""
        shutil.rmtree(host.data_dir, ignore_errors=True)
        for number, path in enumerate(paths):
            shutil.move(kept / str(number), path)
        operator.lab.start_member(host)
        return f"brings {host.name}'s old disk back"

    operator.promise.lapse()
    operator.unrepaired.append(Wrong(repair))
    operator.story.append(f"{host.name} is reinstalled")


def as_snapshot(operator, backup):
    """Returns the path of the backup's v3 snapshot if that is all its data, and else the backup's id."""
    world = operator.world
    file = operator.lab.folder / "state/backups" / backup / "data/member/snap/db"
    is_all_in_v3 = world.site.data == "v3" and not world.env
    if is_all_in_v3 and file.exists() and not world.wire.v2_nodes(operator.judge.members()[0])[0]:
        return str(file)
    return backup
