"""TEMPORARY"""

from etcdlift.operations.upkeep.defrag_member import Space, parse_size

__all__ = ["Space", "parse_size"]
