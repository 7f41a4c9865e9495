"""Result records. The console, the API and the command line all read them through here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, column, select, table

from worker.results.filters import Filters
from worker.results.search import find_ids
from worker.storage.database import Database
from worker.storage.history import NotFoundError
from worker.storage.tables import UtcTime, regions, results, scans

Record = dict[str, Any]

EXPORT_PAGE_SIZE = 2000
RECORD_FIELDS = (
    *("id", "source", "patient_id", "patient_name", "accession", "container_id", "study_uid", "sender", "received_at"),
    *("status", "verdict", "reason", "malignancy", "familiar", "subtype", "anomaly_score", "anomalous", "hlac_score"),
    *("tissue_mm2", "unread_mm2", "corrupt_tiles", "width_px", "height_px", "notes", "model", "device", "seconds"),
    *("delivery", "delivery_reason", "result_id", "supersedes_id", "analyzed_at"),
    *("validated", "validation", "tissue", "inked_mm2", "is_whole_slide", "state", "version"),
)
_TYPES = {own.name: own.type for own in (*scans.c, *results.c)} | {"analyzed_at": UtcTime()}
# The view is defined in the migration.
current_results = table("current_results", *(column(name, _TYPES.get(name)) for name in RECORD_FIELDS))


def find_page(
    connection: Connection, filters: Filters, limit: int, cursor: str | None = None
) -> tuple[list[Record], str | None]:
    """Also returns the cursor of the next page, if there is one."""
    slide_ids, next_cursor = find_ids(connection, filters, limit, cursor)
    return load_records(connection, slide_ids), next_cursor


def find_all(database: Database, filters: Filters) -> Iterator[Record]:
    """Page by page, so that neither memory nor a transaction grows with the export."""
    cursor = None
    while True:
        with database.read() as connection:
            records, cursor = find_page(connection, filters, EXPORT_PAGE_SIZE, cursor)
        yield from records
        if cursor is None:
            return


def load_record(connection: Connection, slide_id: int) -> Record:
    if not (records := load_records(connection, [slide_id])):
        raise NotFoundError(f"There is no slide {slide_id}.")
    return records[0]


def load_records(connection: Connection, slide_ids: Sequence[int]) -> list[Record]:
    rows = connection.execute(select(current_results).where(current_results.c.id.in_(slide_ids)))
    records = {row.id: dict(zip(RECORD_FIELDS, row, strict=True)) for row in rows}
    result_ids = [record["result_id"] for record in records.values() if record["result_id"]]
    own_regions = defaultdict(list)
    for region in connection.execute(
        select(regions).where(regions.c.result_id.in_(result_ids)).order_by(regions.c.id)
    ).mappings():
        own_regions[region["result_id"]].append(
            {name: region[name] for name in region if name not in ("id", "result_id")}
        )
    for record in records.values():
        record["regions"] = own_regions[record["result_id"]]
    return [records[slide_id] for slide_id in slide_ids if slide_id in records]
