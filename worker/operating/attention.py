"""What waits for an operator."""

import io
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select, text

from dicom_io import header
from worker.storage.database import fetch_dicts
from worker.storage.states import DeliveryStatus, Status
from worker.storage.tables import LINGERING, deliveries, instances, output_files, results, scans

NOT_READ_IN_FULL = "It was not read in full, so its pixels are kept until it is sent whole or discarded."
_DELIVERIES = select(
    *deliveries.c["id", "result_id", "destination", "artifact", "status", "reason"],
    results.c.slide_id,
    scans.c.version,
).select_from(deliveries.join(results).join(scans))


def refusals(connection: Connection, limit: int) -> list[dict[str, Any]]:
    return fetch_dicts(connection, _DELIVERIES.where(deliveries.c.status == DeliveryStatus.REFUSED).limit(limit))


def removals(connection: Connection, *conditions: ColumnElement[bool]) -> list[dict[str, Any]]:
    """All of them, each with the UIDs by which an archive finds it."""
    listed = _DELIVERIES.where(deliveries.c.status == DeliveryStatus.TO_REMOVE, *conditions).order_by(deliveries.c.id)
    return [entry | {"object": _name_object(connection, entry)} for entry in fetch_dicts(connection, listed)]


def lingering(connection: Connection, limit: int) -> dict[str, Any]:
    """Scans that retention will not purge, although they have not failed."""
    # IS TRUE keeps the status from choosing the index.
    which = text(f"({LINGERING})"), scans.c.status.in_([Status.ANALYZED, Status.SKIPPED]).is_(True)
    oldest = select(*scans.c["id", "version", "reason", "incomplete"]).where(*which).order_by(scans.c.id).limit(limit)
    found = with_disk_use(connection, fetch_dicts(connection, oldest))
    for entry in (entry for entry in found if entry["incomplete"]):
        entry["reason"] = f"{NOT_READ_IN_FULL} {entry['reason'] or ''}".strip()
    count = connection.scalar(select(func.count()).select_from(scans).where(*which))
    return {"needs_attention": found, "needs_attention_count": count}


def with_disk_use(connection: Connection, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    sizes = select(instances.c.slide_id, func.sum(instances.c.size_bytes)).group_by(instances.c.slide_id)
    own = instances.c.slide_id.in_([entry["id"] for entry in entries]), instances.c.file_name.is_not(None)
    size_bytes = dict(connection.execute(sizes.where(*own)).all())
    return [entry | {"disk_mb": round(int(size_bytes.get(entry["id"], 0)) / 1e6, 2)} for entry in entries]


def _name_object(connection: Connection, entry: dict[str, Any]) -> str:
    stored = select(output_files.c.content).where(
        output_files.c.result_id == entry["result_id"], output_files.c.name == entry["artifact"]
    )
    if content := connection.scalar(stored):
        return f"SOP Instance UID {header.text(header.parse_header(io.BytesIO(content)), 'SOPInstanceUID')}"
    return f"the images of {connection.scalar(select(scans.c.source).where(scans.c.id == entry['slide_id']))}"
