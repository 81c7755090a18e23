"""TEMPORARY"""

from etcdlift.operations.repair.purge_command import PurgeV2Operation as PurgeV2Operation
from etcdlift.operations.repair.reattach_command import ReattachTtlsOperation as ReattachTtlsOperation
