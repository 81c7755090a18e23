"""The table of checks against the source."""

import ast

import pytest

from tests.manual import checks


def effects_of(code):
    return checks.effects_in({"etcdlift.cluster.readiness": list(ast.walk(ast.parse(code)))})


def test_every_check_has_a_sentence():
    assert checks.effects().keys() - checks.sentences().keys() == set(), "add them to checks.toml"


def test_every_sentence_has_a_check():
    assert checks.sentences().keys() - checks.effects().keys() == set(), "take them out of checks.toml"


@pytest.mark.parametrize(
    ("code", "effects"),
    [
        ("f.warn('a', what)", {"a": "warns"}),
        ("f.warn('a', what); f.fail('a', what)", {"a": "refuses"}),
        ("f.attempt('a', look); f.attempt_each('b', look, hosts)", {"a": "refuses", "b": "refuses"}),
        ("f.attempt('a', look); f.fail('a', what, waivable=True)", {"a": "waivable"}),
        ("f.fail('a', what); f.fail('a', what, waivable=True)", {"a": "partly waivable"}),
        ("'a' not in spec.waive", {"a": "waivable"}),
        ("f.warn(UNREADY, what)", {"unready": "warns"}),
        ("check = 'a' if x else 'b'; f.warn(check, what)", {"a": "warns", "b": "warns"}),
        ("report = f.warn if x else f.fail; report('a', what)", {"a": "refuses"}),
    ],
)
def test_each_way_to_name_a_check_is_read(code, effects):
    assert effects_of(code) == effects


@pytest.mark.parametrize("code", ["f.fail(check, what)", "f.fail(name, what)", "f.fail(f'a-{b}', what)"])
def test_a_name_that_cannot_be_read_is_not_passed_over(code):
    with pytest.raises((AssertionError, AttributeError)):
        effects_of(code)
