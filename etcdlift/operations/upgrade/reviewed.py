"""A plan as it was reviewed: its file, and how a later plan differs from it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from etcdlift.base import BadFile, Refused, counted
from etcdlift.cluster import Cluster, Findings
from etcdlift.cluster.state.envelope import Damaged, decode, encode
from etcdlift.operations.result import heading_of
from etcdlift.operations.upgrade import terms
from etcdlift.operations.upgrade.plan import Plan
from etcdlift.report.result import Heading
from etcdlift.spec.formats.text_file import BOM, check_size, read_text
from etcdlift.spec.migration import Strategy

FORMAT = 1
CHECK = "plan"
_MOST_SHOWN = 20  # differences of one subject
_MAKE_ONE = "make a new plan with `etcdlift plan --out`, and have that reviewed"


class Target(BaseModel, frozen=True):
    to: str | None = None
    strategy: Strategy | None = None
    purge_v2: bool = False


class Reviewed(BaseModel):
    """It holds no secret, no stored value and no count of keys."""

    heading: Heading
    cluster_id: str
    target: Target
    resumes: str | None  # the run that was open
    terms: dict[str, list[str]]  # by subject

    @classmethod
    def of(cls, cluster: Cluster, plan: Plan, target: Target) -> Self:
        return cls(
            heading=heading_of(cluster.spec),
            cluster_id=_cluster_id(plan),
            target=target,
            resumes=plan.resumes.id if plan.resumes else None,
            terms=terms.of(cluster.spec, plan),
        )

    @classmethod
    def read(cls, given: str) -> Self:
        """Takes a file's path, or its text, which is how a plan reaches a worker on another machine."""
        is_text = given.lstrip().startswith("{")
        source = "the given plan" if is_text else given
        text = given if is_text else read_text(Path(given).expanduser()).removeprefix(BOM)
        check_size(len(text), source)
        try:
            return decode(cls, text.encode(errors="replace"), source, FORMAT)
        except Damaged:
            raise BadFile(
                source, None, _damage(text), advice=f"bring the file again, or {_MAKE_ONE}"
            ) from None

    @property
    def id(self) -> str:
        content = json.dumps(self.model_dump(mode="json"), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    @property
    def text(self) -> str:
        return json.dumps(json.loads(encode(self, FORMAT)), indent=1) + "\n"

    def write(self, path: Path) -> None:
        """Replaces no file but an earlier plan."""
        check_size(len(self.text), "the plan")
        try:
            if path.is_file() and path.stat().st_size and not _is_plan(path):
                raise Refused(f"{path} exists, and is no intact plan", advice="give another file")
            path.write_text(self.text, encoding="utf-8")
        except OSError as error:
            advice = "give a file in a folder that exists, and that this user can write to"
            raise Refused(f"could not write {path}: {error.strerror}", advice=advice) from None

    def check(self, cluster: Cluster, plan: Plan, findings: Findings) -> None:
        """Fails unless `plan` is this one, or what a run of this one has left to do."""
        findings.checked.append(CHECK)
        journal = cluster.journal
        own = [run for run in journal.runs if any(start.plan == self.id for start in run.starts)]
        has_begun = any(run.state in ("open", "done") for run in own)
        has_begun |= any(run.id == self.resumes for run in journal.open_runs)
        lines = differences(self.terms, terms.of(cluster.spec, plan), has_begun=has_begun)
        if self.cluster_id not in (_cluster_id(plan), *(journal.cluster_ids if has_begun else ())):
            lines[:0] = ["etcd's cluster id:", f"  - {self.cluster_id}", f"  + {_cluster_id(plan)}"]
        if lines:
            what = f"the plan is not the one that was reviewed ({self.heading}). - was reviewed, + is now"
            findings.fail(CHECK, "\n    ".join([what, *lines]), advice=_MAKE_ONE)


def differences(then: Mapping[str, list[str]], now: Mapping[str, list[str]], *, has_begun: bool) -> list[str]:
    """Returns the lines that show how the terms differ. Once a run has begun, work may be missing."""
    shown = []
    for subject in {**now, **then}:
        old = dict.fromkeys(then.get(subject, ()))
        new = dict.fromkeys(now.get(subject, ()))
        gone = [] if has_begun and subject in terms.WORK else [f"  - {one}" for one in old if one not in new]
        lines = gone + [f"  + {one}" for one in new if one not in old]
        if lines and not (has_begun and subject == terms.RUNNING):
            more = len(lines) - _MOST_SHOWN
            shown += [f"{subject}:", *lines[:_MOST_SHOWN]]
            shown += [f"  and {counted(more, 'further line')}"] if more > 0 else []
    return shown


def _is_plan(path: Path) -> bool:
    try:
        return bool(Reviewed.read(str(path)))
    except Refused:
        return False


def _cluster_id(plan: Plan) -> str:
    return next(iter(plan.statuses.values())).cluster_id


def _damage(text: str) -> str:
    if not text.strip():
        return "the file is empty"
    if '"sha256"' not in text:
        return "this is no file from `etcdlift plan --out`"
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return "this plan is cut short, or is no longer JSON"
    return "this plan has been edited, so its checksum is wrong"
