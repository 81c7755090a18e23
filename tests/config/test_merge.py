import random

import pytest

from etcdlift.run.revert import merge


@pytest.mark.parametrize(
    ("one", "other", "merged"),
    [
        ("Abcde", "abcdE", "AbcdE"),
        ("bcde", "abcdef", "bcdef"),
        ("Abcde", "Abcde", "Abcde"),
        ("AbcdE", "Abcde", "AbcdE"),
        ("Abcde", "Xbcde", None),
        ("Abcde", "aBcde", None),
        ("abcdeX", "abcdeY", None),
    ],
)
def test_changes_to_different_lines_merge_and_others_conflict(one, other, merged):
    def text(letters):
        return letters and "".join(f"{letter}\r\n" for letter in letters)

    assert merge(text("abcde"), text(one), text(other)) == text(merged)


def test_undoing_our_edit_keeps_a_later_one_and_may_be_repeated():
    draw = random.Random(12)
    for _ in range(300):
        old = [f"line {number}\n" for number in range(draw.randint(6, 30))]
        ours, theirs = draw.sample(range(0, len(old), 3), 2)
        our_edit, their_edit = (
            draw.choice(["", f"{who}\n", f"{who}\nmore {who}\n"]) for who in ("we", "they")
        )

        def edited(changes, old=old):
            return "".join(changes.get(number, line) for number, line in enumerate(old))

        written, wanted = edited({ours: our_edit}), edited({theirs: their_edit})
        assert merge(written, edited({ours: our_edit, theirs: their_edit}), edited({})) == wanted
        assert merge(written, wanted, edited({})) == wanted


@pytest.mark.parametrize("layout", ['ARGS="{}"\n', "ExecStart=/bin/kube-apiserver \\\n  {} \\\n  --v=2\n"])
def test_edits_to_different_flags_of_one_line_merge(layout):
    ours = layout.format("--storage-backend=etcd3 --etcd-servers=http://a,http://b")
    original = layout.format("--etcd-servers=http://a,http://b")
    fewer = layout.format("--storage-backend=etcd3 --etcd-servers=http://a")
    assert merge(ours, fewer, original) == layout.format("--etcd-servers=http://a")
    assert merge(ours, ours.replace("etcd3", "other"), original) is None
