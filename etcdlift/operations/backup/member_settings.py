"""Each member's settings in a backup. Its config files alone would not show the flags that it runs with."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from etcdlift.base import BadFile, Refused
from etcdlift.cluster import Member
from etcdlift.etcd.config.settings import SETTINGS
from etcdlift.etcd.launch.startup import is_yaml
from etcdlift.etcd.tls_files import is_file_setting
from etcdlift.operations.backup.capture import create
from etcdlift.spec.formats.env_file import parse_env
from etcdlift.spec.formats.spelling import from_variables, from_yaml
from etcdlift.spec.formats.text_file import read_text


class Installation(BaseModel):
    """Where a member has its files, as its host sees them."""

    binary: str | None  # None for a container
    config: str | None  # None where no file of its own has the settings
    data_dir: str
    user: str
    tls_files: dict[str, str]  # those of the next start, by flag name


class MemberSettings(BaseModel):
    """The settings are by flag name."""

    running: dict[str, str] = Field(repr=False)
    next_start: dict[str, str] = Field(repr=False)
    from_files_alone: bool = False
    installation: Installation | None = None  # an earlier etcdlift recorded none


def save_settings(member: Member, folder: Path) -> None:
    launch = member.launch
    on_host = launch.startup.on_host
    settings = MemberSettings(running=launch.settings, next_start=launch.next_start)
    with suppress(Refused):  # a relative path of a stopped member
        settings.installation = Installation(
            binary=None if launch.startup.container else launch.binary,
            config=launch.config if launch.config_format else None,
            data_dir=launch.data_dir,
            user=launch.user,
            tls_files={
                flag: on_host(path) for flag, path in launch.next_start.items() if is_file_setting(flag)
            },
        )
    with create(folder / f"settings/{member.name}.json") as file:
        file.write(settings.model_dump_json().encode())


def read_settings(folder: Path, host: str) -> MemberSettings | None:
    """Returns None if the backup lacks them. One from an earlier etcdlift has only the config files."""
    if (saved := folder / f"settings/{host}.json").is_file():
        return MemberSettings.model_validate_json(saved.read_bytes())
    found: dict[str, str] = {}
    for path in filter(Path.is_file, sorted((folder / "configs" / host).rglob("*"))):
        with suppress(BadFile):  # such as a unit, or the config of a client on that host
            text = read_text(path)
            if is_yaml(path.name, None):
                own = from_yaml(text, path.name)
            else:
                own = from_variables(parse_env(text, path.name, "any").values)
            if "data-dir" in own or "listen-client-urls" in own:
                found |= {flag: value for flag, value in own.items() if flag in SETTINGS}
    return MemberSettings(running=found, next_start=found, from_files_alone=True) if found else None
