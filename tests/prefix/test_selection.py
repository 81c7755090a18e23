"""Which keys a prefix names, and by which directory they are counted."""

from random import Random

import pytest

from etcdlift.base import Refused
from etcdlift.operations.prefix.selection import END, Selection, check_prefixes


@pytest.mark.parametrize(
    ("prefix", "taken", "left"),
    [
        ("/app", [b"/app", b"/app/", b"/app/a/b"], [b"/apple", b"/app-2/a", b"app/a"]),
        ("/app/", [b"/app/", b"/app/a"], [b"/app", b"/apple/a"]),
        ("/", [b"/a", b"/a/b"], [b"a", b"etcdlift/x"]),
        ("/r/*/shop", [b"/r/pods/shop/a", b"/r/ns/shop"], [b"/r/pods/shop2/a", b"/r/a/b/shop"]),
        ("user:*", [b"user:1", b"user:1/a"], [b"user", b"users:1"]),
        ("/dns/\\x2a", [b"/dns/*"], [b"/dns/www"]),
        ("/m\\xfcller", [b"/m\xfcller/a"], ["/müller/a".encode()]),
        ("/a.b", [b"/a.b"], [b"/axb", b"/a.b\n"]),
    ],
)
def test_a_prefix_takes_whole_segments(prefix, taken, left):
    selection = Selection([prefix])
    assert [key for key in (*taken, *left) if key in selection] == taken


@pytest.mark.parametrize(
    ("prefixes", "roots"),
    [
        (["/a/", "/a/b", "/c"], ["/a", "/c"]),
        (["/r/*/shop", "/s/x*"], ["/r", "/s"]),
        (["/", "/a"], ["/"]),
        (["*"], ["/"]),
        (["user:*", "/a/../b", "/a//b"], []),
    ],
)
def test_v2_is_read_at_the_outermost_paths(prefixes, roots):
    assert Selection(prefixes).v2_roots == roots


def test_each_selected_key_lies_in_exactly_one_range():
    random = Random(7)
    selected = 0
    for _ in range(300):
        parts = ("a", "b", "/", "*", "\\xff")
        selection = Selection(["".join(random.choices(parts, k=random.randint(1, 4))) for _ in range(3)])
        for _ in range(30):
            key = bytes(random.choices(b"ab/\xff", k=random.randint(1, 5)))
            if key in selection:
                selected += 1
                holding = [
                    low for low, high in selection.ranges if low <= key and (high == END or key < high)
                ]
                assert len(holding) == 1
    assert selected > 500


@pytest.mark.parametrize(
    ("prefixes", "key", "group"),
    [
        (None, b"/registry/pods/shop/a", b"/registry/pods/"),
        (None, b"/app/a", b"/app/"),
        (None, b"plain", b""),
        (["/registry/pods"], b"/registry/pods/shop/a", b"/registry/pods/shop/"),
        (["/registry/*/shop"], b"/registry/pods/shop/a", b"/registry/pods/shop/"),
    ],
)
def test_keys_are_counted_by_directory(prefixes, key, group):
    assert Selection(prefixes).group_of(key) == group


@pytest.mark.parametrize("prefixes", [[], [""], ["/a", " "], ["/*" * 5], ["/" * 1001], ["/a"] * 201])
def test_a_bad_prefix_is_refused(prefixes):
    with pytest.raises(Refused):
        check_prefixes(prefixes)
