from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.upgrade.commands import PlanOperation

plan = looking_flow(PlanOperation)
