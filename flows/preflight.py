from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.upgrade.commands import PreflightOperation

preflight = looking_flow(PreflightOperation)
