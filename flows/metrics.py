from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.health.metrics import MetricsOperation

metrics = looking_flow(MetricsOperation)
