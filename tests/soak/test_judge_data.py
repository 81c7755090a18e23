"""What the judge expects of the data after a restore or a rollback. The stores here are plain dicts."""

from types import SimpleNamespace

import pytest

from tests.soak import judge_data
from tests.soak.clients import Write
from tests.soak.judge_base import Guilty, time_of
from tests.soak.judge_data import Account, Data


class Story:
    """One v2 client, and a clock on which each step takes a minute."""

    def __init__(self):
        self.data = Data()
        self.client = SimpleNamespace(name="app", ledger={})
        self._minutes = 0

    def time(self):
        return time_of(self.id())

    def id(self):
        return f"20270101T00{self._minutes:02}00Z-0000"

    def write(self, **values):
        self._minutes += 1
        for key, value in values.items():
            earlier = self.client.ledger.get(key)
            self.client.ledger[key] = Write(value, self.time(), born=earlier and earlier.first_sent)
        self._minutes += 1

    def back_up(self):
        self.data.note_backup(self.id(), self.client.ledger, None, self.time())
        return self.id()

    def restore(self, backup, *, is_done=True):
        self._minutes += 1
        self.data.note_restore(backup, self.client.ledger, None, self.time(), is_done=is_done)

    def roll_back(self, *, may_discard=False):
        self._minutes += 1
        self.data.note_rollback(self.time(), may_discard=may_discard)

    def look(self, **values):
        stores = {2: {key: {"value": value} for key, value in values.items()}, 3: {}}
        self.data.require_kept([Account(self.client, self.client.ledger.copy(), [2])], stores)


@pytest.fixture
def story(monkeypatch):
    """It has the backup `first`, with a=1 and b=1, and `second`, with a=2 and c=2."""
    story = Story()
    monkeypatch.setattr(judge_data, "time", story)
    story.write(a="1", b="1")
    story.first = story.back_up()
    story.write(a="2", b=None, c="2")
    story.second = story.back_up()
    return story


@pytest.mark.parametrize(
    ("stored", "verdict"),
    [
        ({"a": "2", "c": "2"}, "'a'.* has an older value"),
        ({"a": "1"}, "'b'.* is missing"),
        ({"a": "1", "b": "1", "c": "2"}, "'c'.* is back"),
    ],
)
def test_a_restore_must_bring_the_backups_data(story, stored, verdict):
    story.restore(story.first)
    with pytest.raises(Guilty, match=f"the data is not that of the backup {story.first}: {verdict}"):
        story.look(**stored)


def test_a_later_backup_can_be_restored_after_an_earlier_one(story):
    story.restore(story.first)
    story.look(a="1", b="1")
    story.write(d="3")
    story.restore(story.second)
    with pytest.raises(Guilty, match=r"'b'.* is back"):
        story.look(a="2", b="1", c="2")
    story.look(a="2", c="2")


def test_a_killed_restore_leaves_the_old_data_or_the_backups(story):
    story.restore(story.first, is_done=False)
    with pytest.raises(Guilty, match="writes are not kept"):
        story.look(a="1", c="2")
    story.look(a="2", c="2")
    story.restore(story.first, is_done=False)
    story.look(a="1", b="1")


def test_the_rollback_of_a_restore_loses_only_what_it_counts(story):
    story.restore(story.first)
    story.look(a="1", b="1")
    story.write(d="3", e="3")
    story.roll_back()
    with pytest.raises(Guilty, match="2 writes are not kept, and 0 were given up"):
        story.look(a="2", c="2")
    story.roll_back(may_discard=True)
    story.look(a="2", c="2")
    with pytest.raises(Guilty, match="2 writes are not kept, and 1 were given up"):
        story.data.require_counted(1)


def test_a_rollback_discards_nothing_from_before_its_run(story):
    run = story.id()
    story.write(d="3")
    story.roll_back(may_discard=True)
    story.look(a="2", c="2")
    story.data.require_counted(1, run)
    story.roll_back(may_discard=True)
    story.look(a="rotten", c="2")
    with pytest.raises(Guilty, match=r"from before the run that was undone.*'a'"):
        story.data.require_counted(None, run)


def test_finishing_a_restore_that_has_failed_late_keeps_the_writes_since(story):
    story.restore(story.first, is_done=False)
    story.look(a="1", b="1")
    story.write(a="3")
    story.restore(story.first)
    story.look(a="3", b="1")
    story.restore(story.first)
    with pytest.raises(Guilty, match="not that of the backup"):
        story.look(a="3", b="1")
