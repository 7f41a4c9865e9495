"""What jobs and deliveries share: however often an id is published, one worker has its row at a time."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypedDict, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, and_, select, update

from worker.lifecycle.leases import after
from worker.storage.rows import Claimable
from worker.storage.states import Status
from worker.storage.tables import now

Claimed = TypeVar("Claimed", bound=Claimable)


class Due(TypedDict):
    due_at: datetime
    published_at: None


@dataclass(frozen=True)
class Machine(Generic[Claimed]):
    table: Table
    kind: type[Claimed]
    transitions: Mapping[Any, Collection[str]]

    def move(self, connection: Connection, which: ColumnElement[bool], status: str, **columns: Any) -> list[Claimed]:
        """The one place where a status changes. Returns the rows that moved: those that the transitions allow to."""
        sources = [source for source, targets in self.transitions.items() if status in targets]
        moving = update(self.table).where(which, self.table.c.status.in_(sources))
        moved = connection.execute(moving.values(status=status, **columns).returning(self.table))
        return list(map(self.kind.from_row, moved))

    def claim(self, connection: Connection, which: ColumnElement[bool], worker: str, lease_s: float) -> Claimed | None:
        lease = {"worker": worker, "started_at": now(), "lease_until": after(lease_s)}
        due = which & is_due(self.table)
        return next(iter(self.move(connection, due, Status.RUNNING, attempts=self.table.c.attempts + 1, **lease)), None)

    def still_held(self, claimed: Claimable) -> ColumnElement[bool]:
        """False once the claim was cancelled or given to another worker."""
        own = self.table.c
        return and_(own.id == claimed.id, own.status == Status.RUNNING, own.started_at == claimed.started_at)

    def renew(self, connection: Connection, claimed: Claimable, lease_s: float, **columns: Any) -> bool:
        renewing = update(self.table).where(self.still_held(claimed)).values(lease_until=after(lease_s), **columns)
        return connection.execute(renewing).rowcount == 1


def is_due(table: Table) -> ColumnElement[bool]:
    return and_(table.c.status == Status.QUEUED, table.c.due_at <= now())


def due_in(delay_s: float) -> Due:
    return {"due_at": after(delay_s), "published_at": None}


def note_published(connection: Connection, table: Table, row_ids: Collection[int]) -> None:
    # Locked rows are being claimed or cancelled, and waiting for them could deadlock.
    free = select(table.c.id).where(table.c.id.in_(row_ids)).with_for_update(skip_locked=True)
    connection.execute(update(table).where(table.c.id.in_(free)).values(published_at=now()))
