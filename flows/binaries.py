from etcdlift.flows.wrapper import looking_flow
from etcdlift.operations.upgrade.binaries import BinariesOperation

binaries = looking_flow(BinariesOperation)
