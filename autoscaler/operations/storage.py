"""Migrates and repairs what is stored."""

from autoscaler.model.access import Right
from autoscaler.operations.base import Command, Context, Row
from autoscaler.store import consistency
from autoscaler.store.connection import SCHEMA
from autoscaler.store.migration import migrate


class Migrate(Command[Row], frozen=True):
    """Brings what an earlier release stored into the present format."""

    command, right = "migrate", Right.ADMINISTER

    def execute(self, context: Context) -> Row:
        if migrated := migrate(context.store.redis):
            context.note_change(f"migrated to format {SCHEMA}")
        return {"migrated": migrated, "format": int(SCHEMA)}


class RepairClaims(Command[Row], frozen=True):
    """Makes claims and usage agree with the nodes, and says how many entries were wrong."""

    command, right = "doctor --mend", Right.ADMINISTER

    def execute(self, context: Context) -> Row:
        if wrong := consistency.repair(context.store):
            context.note_change(f"corrected {wrong} of the claims and usage")
        return {"wrong": wrong}
