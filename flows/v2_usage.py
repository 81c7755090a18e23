from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.usage.survey import V2UsageOperation

v2_usage = looking_flow(V2UsageOperation)
