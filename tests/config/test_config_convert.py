import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import BadFile, Refused, Release
from etcdlift.cli.main import main
from etcdlift.etcd.config.convert import convert_env, convert_yaml, fresh_config
from etcdlift.etcd.config.rules import Target, converge
from etcdlift.etcd.config.settings import SETTINGS
from etcdlift.spec.formats.env_file import parse_env, quote_value
from etcdlift.spec.formats.spelling import from_variables, from_yaml
from etcdlift.spec.formats.yaml_text import read_yaml

SAMPLE = (Path(__file__).parents[1] / "samples/etcd.conf").read_text()
QUOTA = {"quota-backend-bytes": "4294967296"}
seeded = settings(derandomize=True, max_examples=80, deadline=None, database=None)


def to(version, **more):
    return Target(Release.parse(version), **more)


def env(text, version="3.4", reader="any"):
    return convert_env(text, "etcd.conf", reader, to(version))[0]


@pytest.fixture
def convert(tmp_path, capsys):
    def run(content, *words):
        (tmp_path / "etcd.conf").write_bytes(content if isinstance(content, bytes) else content.encode())
        return main(["convert-config", str(tmp_path / "etcd.conf"), *words]), *capsys.readouterr()

    return run


def test_the_upgraded_sample_equals_a_fresh_install_and_stays_so(convert):
    status, out, err = convert(SAMPLE, "--to", "3.2", "--profile", "openshift")
    assert status == 0 and "peer-ca-file becomes peer-trusted-ca-file" in err
    site = from_variables(parse_env(SAMPLE, "sample", "systemd").values)
    site |= {"peer-trusted-ca-file": site.pop("peer-ca-file"), "peer-client-cert-auth": "true"}
    site["trusted-ca-file"] = site["ca-file"]
    assert from_variables(dict(re.findall("^(ETCD.*?)=(.*)", out, re.M))) == site | QUOTA
    assert out == fresh_config(dict(reversed(site.items())), Release(3, 2), "systemd", QUOTA)
    again = json.loads(convert(out, "--to", "3.2", "--profile", "openshift", "--json")[1])
    assert (again["config"], again["changed"], again["notes"]) == (out, False, [])


def each_line(replacement):
    return re.sub("^(ETCD.*?)=(.*)", replacement, SAMPLE, flags=re.M)


@pytest.mark.parametrize(
    "variant",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.encode("utf-16"),
        SAMPLE.rstrip(),
        SAMPLE.replace("\n", " \t\n\n"),
        each_line(r'\1="\2"'),
        each_line(r"\1='\2'"),
        each_line(r"export \1=\2"),
        each_line(r"  \1 = \2"),
        each_line(r"\1=overridden\n\1=\2"),
        SAMPLE.replace(",etcd", ",\\\netcd"),
    ],
    ids=[
        "crlf",
        "bom",
        "utf16",
        "no-newline",
        "blanks",
        "double",
        "single",
        "export",
        "spaces",
        "repeated",
        "continued",
    ],
)
def test_ordinary_variants_give_the_clean_result(convert, variant):
    assert convert(variant, "--to", "3.4")[:2] == convert(SAMPLE, "--to", "3.4")[:2]


@pytest.mark.parametrize(
    ("line", "reader", "cause"),
    [
        ("ETCD_WAL_DIR /wal", "systemd", "expected NAME=value"),
        ('ETCD_WAL_DIR="/wal', "systemd", "a quote in ETCD_WAL_DIR is never closed"),
        ("ETCD_WAL_DIR='/wal", "shell", "a quote in ETCD_WAL_DIR is never closed"),
        ("export ETCD_WAL_DIR=/wal", "systemd", "systemd does not understand `export`"),
        ("ETCD_WAL_DIR =/wal", "docker", "docker does not allow a space"),
        ("ETCD_WAL_DIR=/my wal", "shell", "a shell takes the end of ETCD_WAL_DIR as a command"),
        ('ETCD_MAX_WALS="5"', "docker", "max-wals must be a whole number"),
        ("ETCD_ENABLE_PPROF=yes", "systemd", "enable-pprof must be true or false"),
        ("ETCD_LISTEN_PEER_URLS=http://etcd1:2380", "systemd", "listen-peer-urls names etcd1"),
    ],
)
def test_a_fault_is_named_with_file_and_line(convert, line, reader, cause):
    status, out, err = convert(f"ETCD_NAME=a\n\n{line}\n", "--to", "3.4", "--format", reader)
    assert (status, out) == (2, "") and f"etcd.conf, line 3: {cause}" in err


@pytest.mark.parametrize(
    ("content", "words", "cause"),
    [
        ("", [], "no etcd config"),
        ("kind: NodeConfig\n", [], "no etcd config"),
        ("#" * (1 << 21), [], "limit of 1 MiB"),
        (SAMPLE, ["--to", "4.0"], "3.0 to 3.7"),
        (SAMPLE, ["--profile", "openshfit"], "no profile"),
        (SAMPLE, ["--to", "3.6", "--keep-v2"], "no v2 API"),
    ],
    ids=range(6),
)
def test_bad_input_is_refused(convert, content, words, cause):
    status, _, err = convert(content, "--to", "3.4", *words)
    assert status == 2 and cause in err


@pytest.mark.parametrize(
    ("line", "systemd", "docker", "shell"),
    [
        ('A="x y"', "x y", '"x y"', "x y"),
        ("A=x # y", "x # y", "x # y", "x"),
        ("A=x ", "x", "x ", "x"),
        ("A=${B}/x", "${B}/x", "${B}/x", "b/x"),
        ("A='$B'", "$B", "'$B'", "$B"),
    ],
)
def test_each_reader_has_its_own_rules(line, systemd, docker, shell):
    values = [parse_env(f"B=b\n{line}", "f", reader).values["A"] for reader in ("systemd", "docker", "shell")]
    assert values == [systemd, docker, shell]


@seeded
@given(st.text("ab \t\n'\"\\$`#;=~é(", max_size=8))
def test_a_quoted_value_reads_back_as_it_was_and_a_real_shell_agrees(value):
    for reader in ("systemd", "shell"):
        line = f"A={quote_value('A', value, reader)}\n"
        assert parse_env(line, "f", reader).values == {"A": value}
    assert subprocess.check_output(["sh", "-c", f'{line}printf %s "$A"']).decode() == value


@seeded
@given(
    st.lists(st.sampled_from(["ETCD_NAME=", "ETCD_X=", "B=", "$B", "\n", "\n#", *"a '\"\\"]), max_size=12),
    st.sampled_from(["any", "systemd", "docker", "shell"]),
)
def test_any_text_is_refused_or_converted_once_and_for_all(pieces, reader):
    try:
        once = env("ETCD_DATA_DIR=/d\n" + "".join(pieces), reader=reader)
    except Refused as error:
        assert "line" in error.what or "built from each other" in error.what
    else:
        assert env(once, reader=reader) == once


def test_comments_unknown_settings_and_other_variables_survive():
    old = """\
# Ask Ops before editing.
#[member]
# from the vendor
ETCD_VENDOR_MODE=fast
#ETCD_NAME=its-old-name
ETCD_NAME=a  # never rename
#ETCD_WAL_DIR=""
# renewed in May
ETCD_CA_FILE=/ca
# was for debugging
ETCD_LOG_PACKAGE_LEVELS=x=DEBUG
GOGC=50
# the end
"""
    expected = """\
# Ask Ops before editing.
#[environment]
# was for debugging
GOGC=50

#[member]
#ETCD_NAME=its-old-name
# never rename
ETCD_NAME=a

#[security]
# renewed in May
ETCD_TRUSTED_CA_FILE=/ca

#[unknown]
# from the vendor
ETCD_VENDOR_MODE=fast

# the end
"""
    assert env(old, "3.5") == expected == env(expected, "3.5")


def test_a_shell_file_keeps_its_exports_and_expressions():
    old = 'export ETCD_DATA_DIR=/d\nIP=$(hostname -i)\nexport ETCD_NAME="n-$IP"\n'
    old += "export ETCD_PEER_CA_FILE=$PKI/ca\n"
    lines = env(old, reader="shell").splitlines()
    assert lines.index("IP=$(hostname -i)") < lines.index('export ETCD_NAME="n-$IP"')
    assert {"export ETCD_PEER_CLIENT_CERT_AUTH=true", "export ETCD_PEER_TRUSTED_CA_FILE=$PKI/ca"} <= set(
        lines
    )


def test_a_reference_that_would_come_too_early_is_written_out():
    assert "ETCD_NAME=t\n" in env(
        "ETCD_INITIAL_CLUSTER_TOKEN=t\nETCD_NAME=$ETCD_INITIAL_CLUSTER_TOKEN", reader="shell"
    )


def test_values_that_double_on_each_line_stay_small():
    text = "A0=x\n" + "".join(f"A{n + 1}=$A{n}$A{n}\n" for n in range(80))
    assert max(map(len, parse_env(text, "f", "shell").values.values())) < 1 << 15


@pytest.mark.parametrize(
    ("old", "target", "new", "note"),
    [
        ("ca-file=/c", to("3.2"), "ca-file=/c trusted-ca-file=/c", "is added for etcd 3.4"),
        ("ca-file=/c trusted-ca-file=/c", to("3.3"), "ca-file=/c trusted-ca-file=/c", None),
        ("ca-file=/c trusted-ca-file=/c", to("3.4"), "trusted-ca-file=/c", "from etcd 3.4 demands"),
        (
            "ca-file=/c client-cert-auth=true",
            to("3.2"),
            "trusted-ca-file=/c client-cert-auth=true",
            "becomes",
        ),
        (
            "ca-file=/c trusted-ca-file=/t",
            to("3.5", origin=Release(3, 4)),
            "trusted-ca-file=/t",
            "ignores it",
        ),
        (
            "ca-file=/c trusted-ca-file=/p/t",
            to("3.3"),
            "ca-file=/p/etcd-trusted-cas.crt trusted-ca-file=/p/etcd-trusted-cas.crt",
            "both /p/t and /c",
        ),
        (
            "peer-ca-file=/c",
            to("3.1"),
            "peer-trusted-ca-file=/c peer-client-cert-auth=true",
            "demanded certificates",
        ),
        (
            "ca-file=/c client-cert-auth=false",
            to("3.4"),
            "trusted-ca-file=/c client-cert-auth=false",
            "becomes",
        ),
        (
            "ca-file=/c trusted-ca-file=/p/t",
            to("3.4"),
            "trusted-ca-file=/p/etcd-trusted-cas.crt",
            "both /p/t and /c",
        ),
        ("trusted-ca-file=/c", to("3.4"), "trusted-ca-file=/c", "turns away clients"),
        ("debug=true", to("3.4"), "debug=true", None),
        ("debug=true", to("3.5"), "log-level=debug", "becomes log-level"),
        ("debug=false", to("3.5"), "", "removed"),
        ("log-output=stdout", to("3.4"), "log-outputs=stdout", "becomes"),
        ("logger=capnslog", to("3.5"), "", "no longer takes"),
        ("log-package-levels=a=INFO", to("3.5"), "", "no successor"),
        ("enable-v2=true proxy=off", to("3.6"), "", "no successor"),
        ("", to("3.3", keep_v2=True), "", None),
        ("", to("3.4", keep_v2=True), "enable-v2=true", "otherwise off"),
        ("force-new-cluster=true", to("3.2"), "", "throw the other members out"),
        ("config-file=/f", to("3.4", origin=Release(3, 3)), "", "had no effect"),
        ("peer-addr=h:7001", to("3.0"), "initial-advertise-peer-urls=http://h:7001", "becomes"),
        ("experimental-memory-mlock=true", to("3.5"), "experimental-memory-mlock=true", None),
        ("experimental-memory-mlock=true", to("3.6"), "memory-mlock=true", "becomes"),
        (
            "experimental-initial-corrupt-check=true feature-gates=Z=false",
            to("3.6"),
            "feature-gates=InitialCorruptCheck=true,Z=false",
            "InitialCorruptCheck",
        ),
        ("quota-backend-bytes=9", to("3.2", defaults=QUOTA), "quota-backend-bytes=9", None),
        ("snapshot-counter=9", to("3.2"), "snapshot-counter=9", "did you mean snapshot-count?"),
        ("log-level=warn", to("3.3"), "log-level=warn", "no effect before etcd 3.4"),
        ("name=a cors=b", to("3.2", changes={"name": "c", "cors": None}), "name=c", None),
    ],
)
def test_settings_keep_their_meaning(old, target, new, note):
    old, new = (dict(pair.split("=", 1) for pair in text.split()) for text in (old, new))
    result = converge(old, target)
    assert result.settings == new == converge(new, target).settings
    assert note in " ".join(result.notes) if note else not result.notes


@pytest.mark.parametrize("minor", range(8))
def test_no_removed_setting_outlives_its_release(minor):
    release = Release(3, minor)
    for flag, setting in SETTINGS.items():
        if setting.is_gone_on(release):
            result = converge({flag: "off" if flag == "proxy" else "1"}, Target(release))
            assert all(SETTINGS[new].exists_on(release) for new in result.settings), flag
            assert flag in result.notes[0]


YAML = """\
# ours
name: a
auto-compaction-retention: 8
log-output: stderr  # for journald
debug: false
peer-transport-security:
  ca-file: /ca
"""


def test_a_yaml_config_is_edited_in_place_with_the_types_that_each_release_takes():
    new = convert_yaml(YAML, "etcd.yml", to("3.5", keep_v2=True))[0]
    assert read_yaml(new, "new") == {
        "name": "a",
        "auto-compaction-retention": "8",
        "auto-compaction-mode": "periodic",
        "log-outputs": ["stderr"],
        "peer-transport-security": {"trusted-ca-file": "/ca", "client-cert-auth": True},
        "enable-v2": True,
    }
    assert new.startswith("# ours\n") and "# for journald" in new
    assert convert_yaml(new, "etcd.yml", to("3.5"))[0] == new
    fresh = fresh_config(from_yaml(new, "new"), Release(3, 5), "yaml", {})
    assert read_yaml(fresh, "fresh") == read_yaml(new, "new")
    assert "auto-compaction-retention: 8\n" in convert_yaml(YAML, "etcd.yml", to("3.2"))[0]


def test_a_yaml_config_is_told_by_its_content(convert):
    assert (
        convert("\ufeff" + YAML.replace("\n", "\r\n")[:-2], "--to", "3.4")[:2]
        == convert(YAML, "--to", "3.4")[:2]
    )
    with pytest.raises(BadFile, match="line 8: the key 'name' is also on line 2"):
        convert_yaml(YAML + "name: b\n", "etcd.yml", to("3.4"))


@pytest.mark.parametrize("top", ['version: "3.8"', "name: site"])
def test_a_compose_file_is_named_as_such(tmp_path, capsys, top):
    (tmp_path / "compose.yaml").write_text(f"{top}\nservices:\n  etcd:\n    image: etcd\n")
    assert main(["convert-config", str(tmp_path / "compose.yaml"), "--to", "3.5"]) == 2
    assert "this is a compose file" in capsys.readouterr().err
