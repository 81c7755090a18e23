from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.verification.audit import VerifyOperation

verify = looking_flow(VerifyOperation)
