import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import BadFile
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.load import load_cluster

CLEAN = "name: prod\nssh:\n  port: 22\netcd:\n  hosts:\n    - one\n    - name: two\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "cluster.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_cluster(path)

    return load


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("22", "'22'").replace("prod", '"prod"'),
        f"---\n{CLEAN}---\n",
        CLEAN + "masters:\nnodes:\n  hosts:\nformat: '1'\n",
    ],
)
def test_ordinary_variants_give_the_clean_result(load, variant):
    assert load(variant).model_dump() == load(CLEAN).model_dump()


def test_a_number_where_text_is_wanted_stays_as_typed(load):
    spec = load("name: 1.10\netcd: {hosts: [007]}\n")
    assert (spec.name, spec.etcd_hosts[0].name) == ("1.10", "007")


def test_true_may_be_a_command_and_null_may_override(load):
    spec = load(
        "name: a\nssh: {jump: gate, sudo: true, port: 022, connect_timeout: .5}\n"
        "clients: {switch: {to_v3: true, to_v2: true}, hosts: [{name: one, ssh: {jump: null}}]}\n"
    )
    [host] = spec.client_hosts
    assert (host.switch.to_v3, host.ssh.jump, host.ssh.sudo) == ("true", None, True)
    assert (host.ssh.port, host.ssh.connect_timeout) == (22, 0.5)


def test_each_application_has_its_own_profile_and_settings(load):
    listed = (
        "applications:\n"
        "  - {name: orders, profile: patroni, services: [patroni@orders], hosts: [db1, db2]}\n"
        "  - {name: mail, prefixes: [/mail/], hosts: [db1]}\n"
    )

    def summary(text):
        found = load(f"name: a\n{text}").hosts_by_application
        return [(own.profile, own.prefixes, [(h.name, h.services) for h in hosts]) for own, hosts in found]

    own = ["patroni@orders"]
    expected = [("patroni", [], [("db1", own), ("db2", own)]), ("generic", ["/mail"], [("db1", None)])]
    assert summary(listed) == expected
    assert summary(f"profile: vault\nclients: {{hosts: [v]}}\n{listed}") == [
        ("vault", [], [("v", None)]),
        *expected,
    ]
    assert summary("") == [("generic", [], [])]


def test_all_faults_come_at_once_with_lines_and_suggestions(load):
    with pytest.raises(BadFile) as caught:
        load("name: prod\nprofil: generic\nssh: {port: 0}\netcd:\n  hosts:\n  - name: a\n    adress: b\n")
    first, second, third, remedy = str(caught.value).splitlines()
    assert remedy.startswith("Next: correct ")
    assert first.endswith("cluster.yaml, line 2: unknown key 'profil': did you mean 'profile'?")
    assert "cluster.yaml, line 3: ssh.port" in second
    assert third.endswith("line 7: unknown key 'etcd.hosts[0].adress': did you mean 'address'?")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the file is empty"),
        ("- a\n", "line 1: expected lines"),
        ("profile: generic\n", "'name' is missing"),
        (
            "name: my cluster\n",
            "line 1: name: must begin with a letter or digit, .* A to Z, digits and _ . -",
        ),
        ("name: a\nlabels: {site: Zürich}\n", "line 2: labels.site: .* A to Z, digits and _ . / -"),
        ("name: a\napplications: [{name: b}]\n", "line 2: .*give its `prefixes`"),
        ("name: a\napplications: [{name: b, profile: mysql}]\n", "line 2: .*there is no profile 'mysql'"),
        ("name: a\napplications: [&b {name: b, profile: vault}, *b]\n", "two applications are named 'b'"),
        (CLEAN + "name: again\n", "line 8: the key 'name' is also on line 1"),
        (CLEAN + "format: 3\nfuture: 1\n", "line 8: this file has format 3"),
        (CLEAN + "---\nname: b\n", "line 9: a second YAML document"),
        ("name: a\nssh:\n\tport: 1\n", "line 3: .*tab"),
        ("name: a\n# caf\xe9\n".encode("latin-1"), "line 2: this is not UTF-8"),
        ("name: !!python/name:os.getcwd a\n", "line 1: YAML tags"),
        ("```yaml\nname: a\n```\n", "line 1: .*Markdown fence"),
        ("name:\xa0a\nssh: {}\n", "line 1 has a no-break space"),
        ("name: &a [*a]\n", "line 1: this alias"),
        pytest.param("name: " + "[" * 60, "limit of 50 levels", id="deep"),
        pytest.param(BOMB, "limit of 200000 values", id="aliases"),
        pytest.param("#" * 1_100_000, "limit of 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_named_with_line_and_cause(load, content, message):
    with pytest.raises(BadFile, match=message):
        load(content)


def test_a_syntax_error_does_not_quote_the_line(load):
    with pytest.raises(BadFile) as caught:
        load("name: a\npassword: hunter2: x\n")
    assert "line 2" in str(caught.value) and "hunter2" not in str(caught.value)


def test_local_paths_are_relative_to_the_file(load, tmp_path):
    spec = load(
        "name: a\nstate_dir: state\nbackup: {url: backups}\n"
        "etcd: {hosts: [{name: one, ssh: {identity_file: keys/one}}]}\n"
    )
    assert (spec.state_dir, spec.backup.url) == (str(tmp_path / "state"), str(tmp_path / "backups"))
    assert spec.etcd_hosts[0].ssh.identity_file == str(tmp_path / "keys/one")
    assert load("name: a\nbackup: {url: 's3://b/c'}\n").backup.url == "s3://b/c"


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text(" \n\t:-[]{},&*!|>'\"%#?<\\a1U", max_size=30))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(BadFile):
        assert isinstance(read_yaml(text, "f"), dict | list | str | int | float | None)
