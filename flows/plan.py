from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.upgrade.operation import PlanOperation

plan = looking_flow(PlanOperation)
