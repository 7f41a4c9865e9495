"""What waits for an operator."""

import io
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, func, select, text

from dicom_io import header
from worker.operating.waiting import Window
from worker.storage.reasons import ScanReason
from worker.storage.rows import fetch
from worker.storage.states import DeliveryStatus, Status
from worker.storage.tables import LINGERING, deliveries, instances, output_files, results, scans

# IS TRUE keeps the status from choosing the index.
_LINGERING = text(f"({LINGERING})"), scans.c.status.in_([Status.ANALYZED, Status.SKIPPED]).is_(True)
_DELIVERIES = select(
    *deliveries.c["id", "result_id", "destination", "artifact", "status", "reason", "created_at"],
    results.c.slide_id,
    scans.c.version,
).select_from(deliveries.join(results).join(scans))


@dataclass(frozen=True)
class TroubledDelivery:
    id: int
    result_id: int
    destination: str
    artifact: str
    status: str
    reason: str | None
    created_at: datetime
    slide_id: int
    version: int


@dataclass(frozen=True)
class Removal(TroubledDelivery):
    # The UIDs by which an archive finds it.
    object: str


@dataclass(frozen=True)
class LingeringScan:
    """Retention will not purge it, although it has not failed."""

    id: int
    version: int
    reason: str | None
    incomplete: bool
    finished_at: datetime | None
    disk_mb: float


def refusals(connection: Connection, window: Window) -> list[TroubledDelivery]:
    refused = _DELIVERIES.where(deliveries.c.status == DeliveryStatus.REFUSED)
    return fetch(connection, TroubledDelivery, window.of(refused.order_by(*deliveries.c["destination", "id"])))


def removals(connection: Connection, *conditions: ColumnElement[bool]) -> list[Removal]:
    """All of them, however many."""
    listed = _DELIVERIES.where(deliveries.c.status == DeliveryStatus.TO_REMOVE, *conditions).order_by(deliveries.c.id)
    found = fetch(connection, TroubledDelivery, listed)
    return [Removal(**vars(entry), object=_name_object(connection, entry)) for entry in found]


def oldest_lingering(connection: Connection, window: Window) -> list[LingeringScan]:
    oldest = select(*scans.c["id", "version", "reason", "incomplete", "finished_at"]).where(*_LINGERING)
    rows, found = connection.execute(window.of(oldest.order_by(scans.c.id))).all(), []
    disk_mb = disk_use_mb(connection, [row.id for row in rows])
    for row in rows:
        reason = f"{ScanReason.NOT_READ_IN_FULL} {row.reason or ''}".strip() if row.incomplete else row.reason
        found.append(LingeringScan(row.id, row.version, reason, row.incomplete, row.finished_at, disk_mb[row.id]))
    return found


def count_lingering(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(scans).where(*_LINGERING)) or 0


def disk_use_mb(connection: Connection, scan_ids: list[int]) -> dict[int, float]:
    sizes = select(instances.c.slide_id, func.sum(instances.c.size_bytes)).group_by(instances.c.slide_id)
    own = instances.c.slide_id.in_(scan_ids), instances.c.file_name.is_not(None)
    size_bytes = dict(connection.execute(sizes.where(*own)).all())
    return {scan_id: round(int(size_bytes.get(scan_id, 0)) / 1e6, 2) for scan_id in scan_ids}


def _name_object(connection: Connection, entry: TroubledDelivery) -> str:
    stored = select(output_files.c.content).where(
        output_files.c.result_id == entry.result_id, output_files.c.name == entry.artifact
    )
    if content := connection.scalar(stored):
        return f"SOP Instance UID {header.text(header.parse_header(io.BytesIO(content)), 'SOPInstanceUID')}"
    return f"the images of {connection.scalar(select(scans.c.source).where(scans.c.id == entry.slide_id))}"
