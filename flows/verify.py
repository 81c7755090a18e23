from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.upgrade.commands import VerifyOperation

verify = looking_flow(VerifyOperation)
