from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.health.commands import MetricsOperation

metrics = looking_flow(MetricsOperation)
