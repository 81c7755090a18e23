from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.usage.commands import V2UsageOperation

v2_usage = looking_flow(V2UsageOperation)
