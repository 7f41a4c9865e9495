"""How many scans need a rescan."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, func, select

from worker.storage.tables import now, scans

RECENT = timedelta(hours=24)


@dataclass(frozen=True)
class RescanCounts:
    needed: int
    # Of the scans that were received lately, and whose quality was checked.
    recently_needed: int
    recently_checked: int


def count_rescans(connection: Connection) -> RescanCounts:
    def count(needs_rescan: bool, *conditions: ColumnElement[bool]) -> int:
        return connection.scalar(select(func.count()).where(scans.c.needs_rescan == needs_rescan, *conditions)) or 0

    is_recent = scans.c.received_at > now() - RECENT
    recently_needed = count(True, is_recent)
    return RescanCounts(count(True), recently_needed, recently_needed + count(False, is_recent))
