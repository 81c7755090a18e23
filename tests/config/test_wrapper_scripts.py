import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import Refused
from etcdlift.hosts.runtime.wrappers import read_wrapper
from etcdlift.spec.formats.container import find_run, through_mounts
from etcdlift.spec.formats.shell_script import UNKNOWN, read_script

VARIABLES = {"TWO": "a b", "EMPTY": ""}
PIECES = [
    "x",
    "'a \"b'",
    '"$TWO"',
    "${TWO}",
    "${EMPTY:-$TWO}",
    "${EMPTY-c}",
    '"${NONE:-d e}"',
    "\\ ",
    "\\\n",
    " ",
]
PIECES += ['"$@"', "$@", "${SET}", '"\\$"', "a#b"]


def wrapper(text, **variables):
    return read_wrapper("/w", text, variables, ["--from-unit"], lambda _: {"TAG": "sourced"})


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6))
def test_words_are_those_that_a_shell_gets(pieces):
    script = f"SET=$TWO; printf '%s\\0' first{''.join(pieces)}x 2>&1 # a comment"
    real = subprocess.run(
        ["sh", "-c", script, "sh", "p q", "r"], env=VARIABLES, capture_output=True, text=True
    )
    assert read_script(script, VARIABLES, ["p q", "r"])[0].argv[2:] == real.stdout.split("\0")[:-1]


@pytest.mark.parametrize(
    ("before", "image"),
    [
        ("TAG=1", "1"),
        ("export TAG='1'", "1"),
        (". /etc/default/tag", "sourced"),
        ("TAG=${TAG:-2}", "2"),
        ("TAG=1\ncat <<END\nTAG=2\ndocker run other x\nEND", "1"),
        ("TAG=1\n# docker run other x\necho docker run other x", "1"),
        ("TAG=1\nif true; then TAG=2; fi", None),
        ("TAG=1\ntest -e /x && TAG=2", None),
        ("TAG=$(cat /tag)", None),
        ("TAG=`cat /tag`", None),
        ("TAG=${X%.*}", None),
        ("", None),
    ],
)
def test_a_value_is_known_only_if_it_is_certain(before, image):
    found = wrapper(f'#!/bin/sh\n{before}\nexec docker run etcd:$TAG etcd "$@"\n').container.image
    assert found == f"etcd:{image}" if image else UNKNOWN in found


def test_a_container_may_get_all_of_its_unit_s_variables():
    text = 'outer=$ETCD_DATA_DIR; ETCD_DATA_DIR=/in\nproxy /s docker run -u $(id -u "a b") -v $outer:/in:rw '
    container = wrapper(text + '--env-file <(env; echo A=b) img "$@"', ETCD_DATA_DIR="/out").container
    assert (container.inherits, container.env_files, container.image) == (True, (), "img")
    assert (container.volumes, container.environment) == ({"/in": "/out"}, {"ETCD_DATA_DIR": "/in"})


def test_of_several_containers_etcd_s_is_taken_and_two_of_those_are_refused():
    assert wrapper("docker run busybox chown 1 /d\ndocker run img etcd").container.image == "img"
    assert wrapper("docker rm etcd; exec /usr/bin/etcd") is None
    with pytest.raises(Refused, match="runs containers in 2 places"):
        wrapper("if true; then docker run a etcd; else podman run b etcd; fi")


@pytest.mark.parametrize(
    "words",
    [
        "docker run --rm -it -v /o/:/i/:z -e A=1 --net host img",
        "podman --log-level=warn container run --replace -d -v/o:/i -eA=1 --network=host img",
        "docker run --mount type=bind,source=/o,target=/i,readonly --env A --env B --net=host img",
    ],
)
def test_the_engines_spellings_mean_the_same(words):
    container, after = find_run([*words.split(), "etcd"], {"A": "1"})
    assert (container.image, after, container.published) == ("img", len(words.split()), None)
    assert (container.volumes, container.environment) == ({"/i": "/o"}, {"A": "1"})


def test_the_innermost_mount_counts():
    paths = ("/a/b/c", "/a/bc", "/ab")
    assert [through_mounts(path, {"/a": "/x", "/a/b": "/y"}) for path in paths] == ["/y/c", "/x/bc", None]


@pytest.mark.parametrize(
    "text",
    ["'", '"', "${", "$(", "${A:-" * 5000, "a\\", "<<", "A=x;" + "A=$A$A;" * 99, "<<<(", '""' * 3 + "`"],
)
def test_a_broken_script_is_read_to_its_end(text):
    assert wrapper(text) is None
