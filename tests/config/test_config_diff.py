"""A diff shows what etcdlift changed, and no other value."""

import json
import random
import string

import pytest

from etcdlift.base import Release
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles import load_profile
from etcdlift.etcd.config.convert import convert_env, convert_yaml
from etcdlift.etcd.config.diff import config_diff
from etcdlift.etcd.config.rules import Target
from etcdlift.operations.membership.client_urls import adding, with_urls
from etcdlift.spec.formats.unit_file import unit_word

TARGET = Target(Release.parse("3.4.16"))
NEW_URL = "https://10.0.0.4:2379"


def to_v3(profile):
    return lambda text: load_profile(profile).to_v3(ConfigFile(text, "config"))


def converted(reader):
    return lambda text: convert_env(text, "config", reader, TARGET)[0]


def with_new_url(profile):
    return lambda text: with_urls(ConfigFile(text, "config"), profile, adding([NEW_URL]))


def changed_lines(old, new):
    return [line for line in config_diff("f", old, new).split("\n")[2:] if not line.startswith("@@")]


# Each has a config, our edit of it, and what the operator must see. In a config, KEY stands for an innocent
# name, WORD for a secret of letters and digits, and QUOTED and UNIT for quoted secrets with any punctuation.
LAYOUTS = {
    "patroni flow mapping": (
        "scope: a\netcd: {host: 'a:2379', KEY: QUOTED, KEY: WORD, KEY:WORD, KEY: WORD,WORD}  # WORD: WORD\n",
        to_v3("patroni"),
        ["-etcd: {host: ", "+etcd3: {host: "],
    ),
    "patroni on one line": (
        '{"KEY": {"KEY": [QUOTED, &WORD QUOTED]}, "etcd": {"url": "https://WORD:WORD@a:2379"}}',
        to_v3("patroni"),
        ['"etcd": {"url"', '"etcd3": {"url"'],
    ),
    "patroni block scalars": (
        "etcd:\n  KEY: |\n    WORD: WORD\n    WORD=\n  KEY: >-\n    - WORD\n  KEY: WORD\n    WORD=WORD\n",
        to_v3("patroni"),
        ["-etcd:", "+etcd3:"],
    ),
    "patroni with a tag": (
        "etcd:\n  KEY: !vault |\n    WORD: {WORD = WORD}\n",
        lambda text: text + "# WORD\n",
        [],
    ),
    "vault json": (
        '{"storage":{"etcd":{"KEY":QUOTED,"etcd_api":"v2"}},"seal":{"KEY":{"KEY":QUOTED}}}',
        to_v3("vault"),
        ['"etcd_api":"v2"', '"etcd_api":"v3"'],
    ),
    "vault json with tabs": (
        '{\n\t"storage": {"etcd": {\t"KEY": QUOTED}}\n}\n',
        to_v3("vault"),
        ['"etcd_api": "v3"'],
    ),
    "vault hcl": (
        'storage "etcd" { KEY = QUOTED /* WORD = WORD */ KEY = WORD } // WORD = 1\n'
        "KEY = <<END\nWORD = WORD\nEND\n/*\nWORD = WORD\n*/\n",
        to_v3("vault"),
        ['+storage "etcd" { etcd_api = "v3"'],
    ),
    "apiserver variables": (
        "KUBE_API_ARGS=\"--KEY=WORD --storage-backend=etcd2 --KEY WORD --KEY='WORD --WORD'\" # WORD\n",
        to_v3("kubernetes"),
        ["-KUBE_API_ARGS=", "--storage-backend=etcd2", "--storage-backend=etcd3"],
    ),
    "apiserver unit": (
        "[Service]\nExecStart=/bin/kube-apiserver --KEY=QUOTED \\\n"
        "--KEY=WORD --etcd-servers=https://WORD:WORD@a:2379 \\\n WORD=WORD\n",
        to_v3("kubernetes"),
        ["--storage-backend=etcd3 --etcd-servers="],
    ),
    "apiserver script": (
        "#!/bin/sh\nKEY=WORD exec kube-apiserver --storage-backend etcd2 --KEY QUOTED <<E\nWORD=WORD\nE\n",
        to_v3("kubernetes"),
        ["--storage-backend etcd2", "--storage-backend etcd3"],
    ),
    "apiserver manifest": (
        'kind: Pod\nspec: {command: [--KEY=WORD, "--storage-backend=etcd2", "--KEY", QUOTED]}\n',
        to_v3("kubernetes"),
        ["--storage-backend=etcd2", "--storage-backend=etcd3"],
    ),
    "apiserver gets a URL": (
        'ARGS="--etcd-servers=https://WORD:WORD@WORD@a:2379,https://b:2379 --KEY=WORD"\n',
        with_new_url("kubernetes"),
        [f"@a:2379,https://b:2379,{NEW_URL}"],
    ),
    "master": (
        "kubernetesMasterConfig: {apiServerArguments: {KEY: [QUOTED], storage-backend: [etcd2]}}\n",
        to_v3("openshift"),
        ["storage-backend: [etcd2]", "etcd3", "application/vnd.kubernetes.protobuf"],
    ),
    "master gets a URL": (
        "etcdClientInfo: {KEY: QUOTED, urls: ['https://WORD:WORD@a:2379/WORD']}\n",
        with_new_url("openshift"),
        [NEW_URL],
    ),
    "etcd variables": (
        '# WORD=WORD\nETCD_CA_FILE="/ca.crt" # WORD\nETCD_NAME="WORD"\nKEY=QUOTED\nKEY="WORD\nWORD=WORD"\n'
        'ETCD_DISCOVERY="https://a/WORD"\n#ETCD_CORS=WORD\nETCD_AUTH_TOKEN=WORD\nETCD_AUTH_TOKEN=WORD\n',
        converted("any"),
        ['-ETCD_CA_FILE="/ca.crt"', "+ETCD_TRUSTED_CA_FILE=/ca.crt"],
    ),
    "etcd shell variables": (
        "export ETCD_CA_FILE=/ca.crt\nKEY=WORD'WORD\nWORD=WORD'\nETCD_INITIAL_CLUSTER_TOKEN='WORD'\n",
        converted("shell"),
        ["-export ETCD_CA_FILE=/ca.crt", "+export ETCD_TRUSTED_CA_FILE=/ca.crt"],
    ),
    "etcd docker variables": (
        "KEY='WORD\nETCD_CA_FILE=/ca.crt\nKEY=WORD WORD=WORD\n",
        converted("docker"),
        ["-ETCD_CA_FILE=/ca.crt", "+ETCD_TRUSTED_CA_FILE=/ca.crt"],
    ),
    "etcd yaml": (
        "{name: WORD, discovery: QUOTED, client-transport-security: {ca-file: /ca.crt}}\n",
        lambda text: convert_yaml(text, "config", TARGET)[0],
        [" {ca-file: /ca.crt}", "trusted-ca-file: /ca.crt"],
    ),
    "drop-in": (
        "[Service]\nEnvironment=\nEnvironment=UNIT KEY=WORD\nEnvironment=ETCD_INITIAL_CLUSTER_TOKEN=WORD\n"
        'Environment="KEY=WORD WORD=WORD \\\n WORD=WORD" \\\n KEY=WORD\n'
        "ExecStart=\nExecStart=docker run -e KEY=WORD etcd \\\n  --discovery=https://a/WORD \\\n"
        "  --KEY=WORD \\\n  --ca-file=/ca.crt\n",
        lambda text: text.replace("--ca-file", "--trusted-ca-file"),
        ["-  --ca-file=/ca.crt", "+  --trusted-ca-file=/ca.crt"],
    ),
    "certificates": (
        "-----BEGIN CERTIFICATE-----\nWORD+WORD\nWORD=\n-----END CERTIFICATE-----\n",
        lambda text: text + text,
        ["+-----BEGIN CERTIFICATE-----"],
    ),
}


class Planter:
    """Fills a config with secrets, and remembers every word of them."""

    def __init__(self, seed):
        self.random, self.words = random.Random(seed), []

    def word(self):
        alphabet = self.random.choice([string.digits, string.ascii_letters + string.digits])
        self.words.append("z" + "".join(self.random.choices(alphabet, k=9)))
        return self.words[-1]

    def phrase(self):
        signs = [*"=:,#;'\"\\{}[]@/ ", ": ", " = ", " --", '", "', " #"]
        return "".join(self.word() + self.random.choice(signs) for _ in range(4)) + self.word()

    def fill(self, text):
        for mark, make in (
            ("KEY", lambda: self.random.choice(["colour", "dsn", "motd"]) + str(self.random.getrandbits(30))),
            ("WORD", self.word),
            ("QUOTED", lambda: json.dumps(self.phrase())),
            ("UNIT", lambda: unit_word(f"MOTD={self.phrase()}")),
        ):
            first, *rest = text.split(mark)
            text = first + "".join(make() + piece for piece in rest)
        return text


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_diff_shows_our_change_and_no_planted_secret(layout):
    template, edit, expected = LAYOUTS[layout]
    for seed in range(12):
        planter = Planter(seed)
        old = planter.fill(template).replace("\n", "\r\n" if seed % 3 == 2 else "\n")
        new = edit(old)
        forward = config_diff("f", old, new)
        assert [text for text in expected if text not in forward] == [], forward
        # A restore goes back to a file from before the secrets were last changed. etcd's name is no secret.
        earlier = planter.fill(template)
        others = [(new, old), (new, earlier), ("", new), (new, "")]
        for diff in [forward, *(config_diff("f", *pair) for pair in others)]:
            shown = [line for line in diff.split("\n") if diff == forward or "name" not in line.lower()]
            assert [word for word in planter.words if word in "".join(shown)] == [], diff


def test_a_value_that_stays_is_told_apart_from_one_that_differs():
    old, new = "etcd3: {user: a, password: b}\n", "etcd: {user: a, password: c}\n"
    assert config_diff("/p.yml", old, new).split("\n") == [
        "--- /p.yml",
        "+++ /p.yml",
        "@@ -1 +1 @@",
        "-etcd3: {user: <unchanged>, password: <hidden>}",
        "+etcd: {user: <unchanged>, password: <hidden>}",
    ]


def test_a_new_drop_in_shows_its_names_and_the_settings_that_hold_no_secret():
    new = (
        '[Service]\nEnvironment=\nEnvironment="MOTD=a b" ETCD_ENABLE_V2=true\nExecStart=\n'
        "ExecStart=/bin/etcd \\\n  --initial-cluster-token=t \\\n  --data-dir=/var/lib/etcd\n"
    )
    assert changed_lines("", new) == [
        "+[Service]",
        "+Environment=",
        '+Environment="MOTD=<hidden>" ETCD_ENABLE_V2=true',
        "+ExecStart=",
        "+ExecStart=<hidden> \\",
        "+  --initial-cluster-token=<hidden> \\",
        "+  --data-dir=/var/lib/etcd",
    ]


def test_a_file_that_is_laid_out_anew_shows_which_values_stay():
    old = '#ETCD_CORS=""\nETCD_NAME="a"\n'
    assert changed_lines(old, converted("systemd")(old)) == [
        "-#ETCD_CORS=<hidden>",
        '-ETCD_NAME="<unchanged>"',
        "+#[member]",
        "+ETCD_NAME=<unchanged>",
    ]


@pytest.mark.parametrize(
    "line",
    [
        "ETCD_ENABLE_V2=true PASS=hunter2",
        "ETCD_DATA_DIR=/data PASS=hunter2",
        "ETCD_LISTEN_CLIENT_URLS=https://me:1,hunter2/@a:2379",
        "ETCD_LISTEN_CLIENT_URLS=https://a:2379/?hunter2",
        "NAME=hunter2",
    ],
)
def test_a_setting_of_ours_is_hidden_if_it_holds_something_else(line):
    assert "hunter2" not in config_diff("f", "", line + "\n")


def test_any_two_texts_have_a_diff_that_shows_no_word_outside_a_key():
    pieces = [*"\n\n\r \t\"'\\#{}[],|&*!-", "a: ", "B=", "[Service]\n", "Environment=", "--name", "<<E", "/*"]
    chance = random.Random(1)
    for _ in range(1500):
        old, new = ("".join(chance.choices([*pieces, "$hunter2$"], k=9)) for _ in range(2))
        assert "hunter2" not in config_diff("f", old, new), (old, new)


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("A=1 B=2 C=3", "C=3 A=1 B=2 D=4", ["+D=<hidden>"]),
        ("A=1 B=2 C=3", "C=3 A=1 B=2", ["# Only the order of the lines changes."]),
        ("A=1 B=2 C=3", "C=4 A=1 B=2", ["+C=<hidden>", "-C=<hidden>"]),
        ("A=1 B=2 A=3", "A=3 A=1 B=2", ["+A=<unchanged>", "-A=<unchanged>"]),
        ("A=$C B=2 C=3", "C=3 A=$C B=2", ["+C=<unchanged>", "-C=<unchanged>"]),
    ],
)
def test_a_moved_line_is_no_change_unless_its_place_counts(old, new, shown):
    assert changed_lines(old.replace(" ", "\n"), new.replace(" ", "\n")) == shown
