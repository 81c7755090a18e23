from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.upgrade.operation import PreflightOperation

preflight = looking_flow(PreflightOperation)
