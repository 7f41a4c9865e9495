"""The record of what became of each file. It lets a file be taken once, by one watcher at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from worker.lifecycle.leases import after
from worker.lifecycle.scans import delete_scans
from worker.storage.database import lock
from worker.storage.states import FileStatus
from worker.storage.tables import folder_files, now, scans

STAMPS_AT_ONCE = 1000


@dataclass(frozen=True)
class Claim:
    id: int
    attempts: int


@dataclass(frozen=True)
class Earlier:
    """What became of the same content before."""

    status: str
    slide_id: int | None
    subject_sha256: str | None


@dataclass(frozen=True)
class Refusal:
    """The row in `slides` that shows why a file was not taken."""

    slide_id: int
    file_path: str


def due_times(connection: Connection, stamps: Sequence[str]) -> dict[str, datetime | None]:
    """For the stamps that are known. None means that nothing is left to do."""
    known = select(folder_files.c.stamp, folder_files.c.due_at)
    return {
        stamp: due_at
        for start in range(0, len(stamps), STAMPS_AT_ONCE)
        for stamp, due_at in connection.execute(
            known.where(folder_files.c.stamp.in_(stamps[start : start + STAMPS_AT_ONCE]))
        )
    }


def claim(connection: Connection, stamp: str, lease_s: float) -> Claim | None:
    lock(connection, stamp)
    if not due_times(connection, [stamp]):
        connection.execute(insert(folder_files), {"stamp": stamp, "due_at": now()})
    taking = update(folder_files).where(folder_files.c.stamp == stamp, folder_files.c.due_at <= now())
    lease = taking.values(attempts=folder_files.c.attempts + 1, due_at=after(lease_s))
    row = connection.execute(lease.returning(folder_files.c.id, folder_files.c.attempts)).first()
    return Claim(*row) if row else None


def change(connection: Connection, held: Claim, **columns: Any) -> bool:
    """False if another watcher has the file by now, or its patient was erased."""
    still_held = (folder_files.c.id == held.id) & (folder_files.c.attempts == held.attempts)
    return connection.execute(update(folder_files).where(still_held).values(**columns)).rowcount == 1


def release(connection: Connection, held: Claim, due_at: datetime | None = None, **columns: Any) -> bool:
    return change(connection, held, attempts=0, due_at=due_at, **columns)


def earlier(connection: Connection, content_sha256: str | None) -> Earlier | None:
    """An erasure if there was one, and else the latest taking."""
    if content_sha256 is None:
        return None
    rows = select(*folder_files.c["status", "slide_id", "subject_sha256"]).where(
        folder_files.c.content_sha256 == content_sha256,
        folder_files.c.status.in_([FileStatus.TAKEN, FileStatus.ERASED]),
    )
    row = connection.execute(
        rows.order_by((folder_files.c.status == FileStatus.ERASED).desc(), folder_files.c.id.desc()).limit(1)
    ).first()
    return Earlier(*row) if row else None


def refusals(connection: Connection, sender: str, file_path: str, content_sha256: str | None) -> list[Refusal]:
    """Of files in this folder with the same name or the same content."""
    refused = (
        select(scans.c.id, scans.c.file_path)
        .join_from(folder_files, scans)
        .where(folder_files.c.status == FileStatus.REFUSED, scans.c.sender == sender)
    )
    same_name = refused.where(scans.c.source == file_path)
    same_content = refused.where(folder_files.c.content_sha256 == (content_sha256 or ""))
    return [Refusal(*row) for row in sorted(connection.execute(same_name.union(same_content)))]


def drop_refusals(connection: Connection, slide_ids: Collection[int]) -> None:
    """The file has been mended. The events keep the story."""
    if slide_ids:
        connection.execute(delete(folder_files).where(folder_files.c.slide_id.in_(slide_ids)))
        delete_scans(connection, slide_ids)


def reschedule_refused(connection: Connection, slide_id: int, due_at: datetime | None) -> bool:
    """False unless the slide's row stands for a file that was not taken."""
    own = (folder_files.c.slide_id == slide_id) & (folder_files.c.status == FileStatus.REFUSED)
    return connection.execute(update(folder_files).where(own).values(due_at=due_at, attempts=0)).rowcount > 0


def mark_erased(connection: Connection, slide_ids: Collection[int]) -> None:
    erased = {"status": FileStatus.ERASED, "subject_sha256": None, "due_at": None, "attempts": 0}
    connection.execute(update(folder_files).where(folder_files.c.slide_id.in_(slide_ids)).values(**erased))
