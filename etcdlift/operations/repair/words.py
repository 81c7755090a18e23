"""TEMPORARY"""

from etcdlift.operations.repair.protobuf import protobuf_restarts as protobuf_restarts
from etcdlift.operations.repair.purge import PurgePlan
from etcdlift.operations.repair.purge_command import PurgeUndo
from etcdlift.report.outcome import Outcome


def undo_outcome(cluster: str, backup: str, plan: PurgePlan, *, leaves_3_5: bool = False) -> Outcome:
    undo = PurgeUndo.of(cluster, backup, plan, leaves_3_5=leaves_3_5)
    return Outcome(data={"undo": undo.model_dump()}, parts=[undo.words])
