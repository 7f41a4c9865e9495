"""What waits, since when and until when. Each list is read a window at a time."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, func, select

from worker.lifecycle.deliveries import AWAITING_RELEASE, has_its_turn, having
from worker.storage.rows import fetch
from worker.storage.states import ACTIVE, Status
from worker.storage.tables import deliveries, jobs, results, scans


class Window(NamedTuple):
    skip: int = 0
    limit: int = 20

    def of(self, query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
        return query.offset(self.skip).limit(self.limit)


@dataclass(frozen=True)
class ListedJob:
    id: int
    slide_id: int
    priority: int
    progress: float
    attempts: int
    reason: str | None
    worker: str | None
    shadow: bool
    created_at: datetime
    started_at: datetime | None
    due_at: datetime
    version: int


@dataclass(frozen=True)
class ListedScan:
    id: int
    state: str
    version: int
    reason: str | None
    held_against_id: int | None
    sender: str
    file_path: str | None
    received_at: datetime
    # When its latest image came.
    active_at: datetime
    finished_at: datetime | None


@dataclass(frozen=True)
class PendingDelivery:
    id: int
    slide_id: int
    destination: str
    artifact: str
    status: str
    reason: str | None
    attempts: int
    created_at: datetime
    due_at: datetime
    # False while it waits for a held version, a new analysis or an earlier object of its series.
    has_its_turn: bool


@dataclass(frozen=True)
class UnreleasedReport:
    result_id: int
    slide_id: int
    status: str
    version: int
    verdict: str
    # Their names, with commas between.
    destinations: str
    reason: str | None
    created_at: datetime


def scans_in(connection: Connection, status: Status, window: Window) -> list[ListedScan]:
    shown = select(*scans.c[*ListedScan.__annotations__]).where(scans.c.status == status)
    return fetch(connection, ListedScan, window.of(shown.order_by(scans.c.suspicion.desc(), scans.c.id.desc())))


def jobs_in(connection: Connection, status: Status, window: Window) -> list[ListedJob]:
    """In the order in which they start. The ids are found first, which takes only an index."""
    order = jobs.c.priority.desc(), jobs.c.id
    ids = connection.scalars(window.of(select(jobs.c.id).where(jobs.c.status == status).order_by(*order))).all()
    own = [name for name in ListedJob.__annotations__ if name != "version"]
    shown = select(*jobs.c[*own], scans.c.version).join_from(jobs, scans).where(jobs.c.id.in_(ids))
    return fetch(connection, ListedJob, shown.order_by(*order))


def pending_deliveries(connection: Connection, window: Window) -> list[PendingDelivery]:
    """Oldest first. The ids are found first, since a turn is too costly to work out for a whole backlog."""
    order = deliveries.c.created_at, deliveries.c.id
    ids = connection.scalars(window.of(select(deliveries.c.id).where(having(*ACTIVE)).order_by(*order))).all()
    shown = select(
        *deliveries.c["id", "destination", "artifact", "status", "reason", "attempts", "created_at", "due_at"],
        results.c.slide_id,
        has_its_turn().label("has_its_turn"),
    ).join_from(deliveries, results)
    return fetch(connection, PendingDelivery, shown.where(deliveries.c.id.in_(ids)).order_by(*order))


def unreleased_reports(connection: Connection, window: Window) -> list[UnreleasedReport]:
    """Oldest first, with one entry for all the objects and destinations of a result."""
    since = func.min(deliveries.c.created_at).label("created_at")
    grouped = select(
        deliveries.c.result_id,
        since,
        func.max(deliveries.c.reason).label("reason"),
        func.aggregate_strings(deliveries.c.destination, "\n").label("destinations"),
    )
    grouped = grouped.where(having(AWAITING_RELEASE)).group_by(deliveries.c.result_id)
    own = window.of(grouped.order_by(since, deliveries.c.result_id)).subquery()
    shown = select(own, results.c.slide_id, results.c.verdict, scans.c.status, scans.c.version)
    shown = shown.join_from(own, results, results.c.id == own.c.result_id).join(scans, scans.c.id == results.c.slide_id)
    found = fetch(connection, UnreleasedReport, shown.order_by(own.c.created_at, own.c.result_id))
    return [replace(one, destinations=", ".join(sorted(set(one.destinations.split("\n"))))) for one in found]
