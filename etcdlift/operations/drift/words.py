"""TEMPORARY"""

from etcdlift.base import some


def changed_note(hosts: list[str]) -> str:
    return f"changed {some(hosts)}" if hosts else "nothing to change"
