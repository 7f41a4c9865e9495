"""Result records. The console, the API and the command line all read them through here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields

from pydantic import TypeAdapter
from sqlalchemy import Connection, column, select, table

from worker.results.filters import Filters
from worker.results.record import Page, RegionRecord, ServiceRecord
from worker.results.search import find_ids
from worker.storage.database import Database
from worker.storage.history import NotFoundError
from worker.storage.tables import UtcTime, regions, results, scans

EXPORT_PAGE_SIZE = 2000
VIEW_COLUMNS = [own.name for own in fields(ServiceRecord) if own.name != "regions"]
REGION_COLUMNS = [own.name for own in fields(RegionRecord)]
_TYPES = {own.name: own.type for own in (*scans.c, *results.c)} | {"analyzed_at": UtcTime()}
# The latest migration defines the view. It alone withholds the scores that the first release stored.
current_results = table("current_results", *(column(name, _TYPES.get(name)) for name in VIEW_COLUMNS))
_RECORD = TypeAdapter(ServiceRecord)


def find_page(connection: Connection, filters: Filters, limit: int, cursor: str | None = None) -> Page:
    slide_ids, next_cursor = find_ids(connection, filters, limit, cursor)
    return Page(load_records(connection, slide_ids), next_cursor)


def find_all(database: Database, filters: Filters) -> Iterator[ServiceRecord]:
    """Page by page, so that neither memory nor a transaction grows with the export."""
    cursor = None
    while True:
        with database.read() as connection:
            page = find_page(connection, filters, EXPORT_PAGE_SIZE, cursor)
        yield from page.results
        if (cursor := page.next_cursor) is None:
            return


def load_record(connection: Connection, slide_id: int) -> ServiceRecord:
    if not (records := load_records(connection, [slide_id])):
        raise NotFoundError(f"There is no slide {slide_id}.")
    return records[0]


def load_records(connection: Connection, slide_ids: Sequence[int]) -> list[ServiceRecord]:
    rows = connection.execute(select(current_results).where(current_results.c.id.in_(slide_ids)))
    found = {row.id: dict(zip(VIEW_COLUMNS, row, strict=True)) for row in rows}
    result_ids = [columns["result_id"] for columns in found.values() if columns["result_id"]]
    of_results = select(regions.c.result_id, *regions.c[*REGION_COLUMNS]).where(regions.c.result_id.in_(result_ids))
    own_regions = defaultdict(list)
    for result_id, *region in connection.execute(of_results.order_by(regions.c.id)):
        own_regions[result_id].append(dict(zip(REGION_COLUMNS, region, strict=True)))
    for columns in found.values():
        columns["regions"] = own_regions[columns["result_id"]]
        # In the time zone of the date filters, so that a record shows the day that found it.
        columns |= {name: columns[name].astimezone() for name in ("received_at", "analyzed_at") if columns[name]}
    return [_RECORD.validate_python(found[slide_id]) for slide_id in slide_ids if slide_id in found]
