"""What the slide page shows beyond the record."""

from functools import partial

from sqlalchemy import Connection, select

from worker.operating.attention import removals
from worker.results.queries import Record, load_record
from worker.storage.database import fetch_dicts
from worker.storage.places import fields_to_show
from worker.storage.replacements import is_of_replaced_version
from worker.storage.states import OUT_OF_USE
from worker.storage.tables import deliveries, events, output_files, results, scans

READING_EVENTS = ("view", "download")


def load_details(connection: Connection, slide_id: int) -> Record:
    rows = partial(fetch_dicts, connection)
    record = load_record(connection, slide_id)
    result_id = record["result_id"]
    own_results = results.c.slide_id == slide_id
    history = select(*events.c["at", "kind", "actor", "detail"]).where(
        events.c.slide_id == slide_id, events.c.kind.not_in(READING_EVENTS)
    )
    sent = select(*deliveries.c["id", "result_id", "destination", "artifact", "status", "reason", "attempts"]).join(
        results
    )
    return {
        **record,
        **rows(
            select(*scans.c["held_against_id", "purged_at", "incomplete", "file_path"]).where(scans.c.id == slide_id)
        )[0],
        "set_aside": record["state"] in OUT_OF_USE,
        "is_replaced": is_of_replaced_version(connection, result_id),
        "removals": removals(connection, results.c.slide_id == slide_id),
        "contested_by": list(connection.scalars(select(scans.c.id).where(scans.c.held_against_id == slide_id))),
        "files": list(connection.scalars(select(output_files.c.name).where(output_files.c.result_id == result_id))),
        "fields": rows(fields_to_show(slide_id, result_id)),
        "deliveries": rows(sent.where(own_results).order_by(deliveries.c.id)),
        "results": rows(
            select(*results.c["id", "created_at", "model", "shadow", "verdict"])
            .where(own_results)
            .order_by(results.c.id)
        ),
        "history": rows(history.order_by(events.c.id)),
    }
