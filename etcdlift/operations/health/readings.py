"""TEMPORARY"""

from etcdlift.operations.health.metrics import SOURCES, Readings, take_readings

__all__ = ["SOURCES", "Readings", "take_readings"]
