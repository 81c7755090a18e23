"""Hooks for a lab that note each call with what was down then, and fail or hang on demand."""

import json
from contextlib import contextmanager
from typing import NamedTuple

from tests.harness.cluster_file import set_section

NAMES = ("before_outage", "after_outage", "before_restart", "after_restart")
_SCRIPT = """#!/bin/sh
cd {folder}; echo "$1"; echo "$1" >&2
down=; {looks}
status=0
if test -e "fail-$ETCDLIFT_HOOK" || test -e "fail-$ETCDLIFT_HOOK-$ETCDLIFT_MEMBER"; then status=7; fi
if read -r name left < once && test "$name" = "$ETCDLIFT_HOOK"; then
  echo "$name $((left - 1))" > once; test "$left" != 1 || status=7
fi
printf '["%s", "%s", "%s", "%s", "%s", %s]\\n' \\
  "$ETCDLIFT_HOOK" "$ETCDLIFT_MEMBER" "$ETCDLIFT_COMMAND" "$ETCDLIFT_OUTCOME" "$down" $status >> calls
while test -e "hold-$ETCDLIFT_HOOK"; do sleep 0.1; done
exit $status
"""


class Call(NamedTuple):
    hook: str
    member: str
    command: str
    outcome: str
    down: str  # the services that did not run, each as HOST/SERVICE
    status: int

    def __str__(self):
        return " ".join(filter(None, (self.hook, self.member, self.outcome)))


class RecordedHooks:
    def __init__(self, lab, secret, flags=()):
        """Each hook gets `secret` as an argument, and prints it. A client runs while its flag exists."""
        self.folder = lab.folder / "hooks"
        self.folder.mkdir()
        self._log = self.folder / "calls"
        self._log.touch()
        self._taken = 0
        looks = [f'test -e {flag} || down="$down client/{flag.name}"' for flag in flags]
        for host in lab.hosts:
            for service in sorted({host.etcd_service, *host.master_services}):
                state = host.root / "run/states" / service
                looks.append(f'grep -qs ^RUNNING {state} || down="$down {host.name}/{service}"')
        script = self.folder / "note"
        script.write_text(_SCRIPT.format(folder=self.folder, looks="\n".join(looks)))
        script.chmod(0o755)
        set_section(lab, hooks=dict.fromkeys(NAMES, f"hooks/note '{secret}'"))

    @property
    def calls(self):
        return [Call(*json.loads(line)) for line in self._log.read_text().splitlines()]

    def new_calls(self):
        """Returns the calls since this was last asked."""
        calls = self.calls[self._taken :]
        self._taken += len(calls)
        return calls

    def take(self):
        """Returns the new calls in words. Nothing may have been down during any of them."""
        calls = self.new_calls()
        assert [call for call in calls if call.down] == []
        return list(map(str, calls))

    def failing(self, hook):
        """`hook` may end with -MEMBER."""
        return self._flag(f"fail-{hook}")

    def fail_once(self, hook, call):
        """Has the hook fail at that call from now, counted from 1. With 0 none fails."""
        (self.folder / "once").write_text(f"{hook} {call}\n")

    def holding(self, hook):
        return self._flag(f"hold-{hook}")

    @contextmanager
    def _flag(self, name):
        (self.folder / name).touch()
        try:
            yield
        finally:
            (self.folder / name).unlink(missing_ok=True)
