from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.upgrade.status import StatusOperation

status = looking_flow(StatusOperation)
