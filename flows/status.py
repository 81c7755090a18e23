from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.upgrade.commands import StatusOperation

status = looking_flow(StatusOperation)
