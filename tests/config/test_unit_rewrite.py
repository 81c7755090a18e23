import pytest

from etcdlift.base import Refused, Release
from etcdlift.etcd.config.rules import Target, converge
from etcdlift.etcd.launch.launch import own_client_url
from etcdlift.etcd.launch.rewrite import rewrite
from etcdlift.etcd.launch.startup import Startup
from etcdlift.hosts.runtime.processes import Process
from etcdlift.hosts.runtime.wrappers import EnvSource
from etcdlift.spec.formats.env_file import parse_env
from etcdlift.spec.formats.spelling import from_variables
from etcdlift.spec.formats.unit_file import find_command, parse_unit
from tests.systemd.installs import RHEL_UNIT

UNIT, CONF = "/usr/lib/systemd/system/etcd.service", "/etc/etcd/etcd.conf"
DROP_IN = "/etc/systemd/system/etcd.service.d/zz-etcdlift.conf"
SITE = (
    'ETCD_NAME="a"\nETCD_DATA_DIR="/my data"\nETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379\nETCD_CA_FILE=/ca\n'
)
DOCKER = (
    "ExecStart=/usr/bin/docker run --name etcd_container --rm -v /srv/etcd:/var/lib/etcd/:z "
    f"--env-file={CONF} --net host --entrypoint=/usr/bin/etcd etcd:${{TAG}}"
)


def startup_of(files, process=None):
    units = {path: text for path, text in files.items() if "systemd" in path}
    unit = parse_unit(units, {"H": "host1", "p": "etcd"})

    def read(paths, reader):
        return tuple(
            EnvSource(p, reader, files[p], parse_env(files[p], p, reader)) for p in paths if p in files
        )

    sources = read(unit.environment_files, "systemd")
    command = find_command(
        unit.words, Startup("etcd", None, "etcd.service", unit, units, None, sources).environment
    )
    if command and command.container:
        sources = read(command.container.env_files, "docker")
    return Startup("etcd", process, "etcd.service", unit, units, command, sources)


def effective(startup):
    return from_variables(startup.environment) | {
        flag: value for flag, value in startup.flags.items() if value
    }


def converged(files, minor):
    """Also checks that etcd would get the wanted settings, once each, and that a second pass is idle."""
    release, before = Release(3, minor), startup_of(files)
    result = converge(effective(before), Target(release))
    changed = rewrite(before, result, release)
    after = startup_of(files | changed)
    assert effective(after) == result.settings
    assert minor < 4 or not after.flags.keys() & from_variables(dict.fromkeys(after.environment, "x")).keys()
    again = rewrite(after, converge(effective(after), Target(release)), release)
    assert all((files | changed)[path] == text for path, text in again.items())
    return changed


def unit(*lines):
    return "\n".join(["[Service]", *lines, ""])


def test_a_setting_given_as_variable_and_flag_is_mended_by_a_drop_in_only_where_it_is_fatal():
    files = {UNIT: RHEL_UNIT, CONF: SITE}
    assert startup_of(files).flags["data-dir"] == "/my data"
    assert converged(files, 3).keys() == {CONF}
    assert converged(files, 4)[DROP_IN].endswith("[Service]\nExecStart=\nExecStart=/usr/bin/etcd\n")


def test_a_flag_that_overrode_its_variable_still_decides():
    files = {
        UNIT: unit(f"EnvironmentFile={CONF}", "ExecStart=/usr/bin/etcd --name b --max-wals=3"),
        CONF: SITE,
    }
    changed = converged(files, 4)
    assert "ETCD_NAME=b\n" in changed[CONF] and changed[DROP_IN].endswith("etcd \\\n  --max-wals=3\n")


def test_a_unit_with_flags_alone_keeps_flags_and_odd_characters_stay_text():
    start = 'ExecStart=+/usr/bin/ionice -c2 /opt/etcd --name=%H \\\n  --ca-file "/a b/$$x%%\\"" --debug'
    files = {UNIT: unit("Environment=GOGC=50 ETCD_NAME=x ETCD_LOG_OUTPUT=stdout", start)}
    files |= converged(files, 4)
    assert files.keys() == {UNIT, DROP_IN} and "ExecStart=+/usr/bin/ionice -c2 /opt/etcd " in files[DROP_IN]
    files |= converged(files, 5)
    after = startup_of(files)
    assert after.environment == {"GOGC": "50"}
    assert after.flags == {
        "name": "host1",
        "trusted-ca-file": '/a b/$x%"',
        "log-outputs": "stdout",
        "log-level": "debug",
    }


def test_what_the_unit_itself_sets_stays_there_and_a_missing_file_is_made():
    lines = ["Environment=ETCD_NAME=%H", "EnvironmentFile=-/etc/default/%p", "ExecStart=/usr/bin/etcd $ARGS"]
    assert converged({UNIT: unit(*lines)}, 4) == {}
    changed = converged({UNIT: unit(*lines, "Environment=ETCD_CA_FILE=/ca")}, 4)
    assert "NAME" not in changed["/etc/default/etcd"] and "CA_FILE" not in changed[DROP_IN]


def test_a_removed_setting_leaves_every_file_that_has_it():
    start = unit("EnvironmentFile=/first", f"EnvironmentFile={CONF}", "ExecStart=/usr/bin/etcd")
    changed = converged({UNIT: start, "/first": "# tls\nETCD_PEER_CA_FILE=/p\nETCD_CORS=*\n", CONF: SITE}, 4)
    assert changed["/first"] == "# tls\nETCD_CORS=*\n" and DROP_IN not in changed


def test_a_container_is_read_through_docker_s_rules_and_its_volumes():
    files = {UNIT: unit("Environment=TAG=3.2 ETCD_CORS=x", f"{DOCKER} --debug"), CONF: "ETCD_NAME=a b\n"}
    startup = startup_of(files)
    assert effective(startup) == {"name": "a b", "debug": "true"}
    assert startup.command.container.image == "etcd:3.2"
    assert [startup.on_host(p) for p in ("/var/lib/etcd/", "/var/lib/etcd2")] == [
        "/srv/etcd",
        "/var/lib/etcd2",
    ]
    changed = converged(files, 5)
    assert changed[DROP_IN].endswith(DOCKER + "\n") and "ETCD_NAME=a b\n" in changed[CONF]


def test_a_variable_that_the_container_gets_anew_keeps_its_value_outside():
    start = (
        f"ExecStart=docker run -v ${{ETCD_DATA_DIR}}:/in --env-file {CONF} -e ETCD_DATA_DIR=/in image etcd"
    )
    files = {UNIT: unit(f"EnvironmentFile={CONF}", start), CONF: "ETCD_DATA_DIR=/out\nETCD_CA_FILE=/ca\n"}
    assert startup_of(files | converged(files, 4)).on_host("/in") == "/out"


@pytest.mark.parametrize("start", ["/opt/run-etcd.sh", '/bin/sh -c "sleep 1; /usr/bin/etcd --name=a"'])
def test_a_command_that_cannot_be_rewritten_is_refused_with_what_to_do(start):
    files = {UNIT: unit(f"EnvironmentFile={CONF}", f"ExecStart={start}"), CONF: SITE}
    startup = startup_of(files, Process(9, "/usr/bin/etcd", "/", ("--name=a",), {}))
    assert rewrite(startup, converge(effective(startup), Target(Release(3, 3))), Release(3, 3)).keys() == {
        CONF
    }
    with pytest.raises(Refused, match="remove --name"):
        rewrite(startup, converge(effective(startup), Target(Release(3, 4))), Release(3, 4))


@pytest.mark.parametrize(
    ("listen", "advertise", "expected"),
    [
        ("https://192.0.2.1:2379", "https://etcd1:2379", "https://192.0.2.1:2379"),
        ("https://127.0.0.1:2379,https://192.0.2.1:2379", "https://192.0.2.1:2379", "https://192.0.2.1:2379"),
        ("http://0.0.0.0:2379", "http://balancer:2379", "http://127.0.0.1:2379"),
        ("https://0.0.0.0:2379", "https://etcd1:2379", "https://etcd1:2379"),
        ("unix://etcd.sock:0,http://[::]:2379", "http://[::]:2379", "http://[::1]:2379"),
    ],
)
def test_the_host_dials_a_url_on_which_its_own_member_listens(listen, advertise, expected):
    assert own_client_url({"listen-client-urls": listen, "advertise-client-urls": advertise}) == expected
