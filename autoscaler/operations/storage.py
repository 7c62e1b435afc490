"""Migrates and repairs what is stored."""

from autoscaler.operations.base import Command, Context, Row
from autoscaler.store import consistency
from autoscaler.store.connection import SCHEMA
from autoscaler.store.migration import migrate


class Migrate(Command[Row], frozen=True):
    """Brings what an earlier release stored into the present format."""

    def execute(self, context: Context) -> Row:
        return {"migrated": migrate(context.store.redis), "format": int(SCHEMA)}


class RepairClaims(Command[int], frozen=True):
    """Makes claims and usage agree with the nodes, and returns how many entries were wrong."""

    def execute(self, context: Context) -> int:
        return consistency.repair(context.store)
