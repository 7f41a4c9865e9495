"""What the slide page shows beyond the record."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, select

from worker.operating.attention import Removal, removals
from worker.results.queries import load_record
from worker.results.record import ServiceRecord
from worker.storage.diagnoses import Diagnosis, diagnosis_of_scan
from worker.storage.places import IS_LABEL_OF_FIELD
from worker.storage.replacements import is_of_replaced_version
from worker.storage.rows import OfferedField, fetch
from worker.storage.states import OUT_OF_USE
from worker.storage.tables import annotations, deliveries, events, output_files, results, review_fields, scans

READING_EVENTS = ("view", "download")


@dataclass(frozen=True, kw_only=True)
class FieldToLabel(OfferedField):
    id: int
    result_id: int
    label: str | None
    labeled_by: str | None
    labeled_at: datetime | None


@dataclass(frozen=True)
class PastDelivery:
    id: int
    result_id: int
    destination: str
    artifact: str
    status: str
    reason: str | None
    attempts: int


@dataclass(frozen=True)
class PastResult:
    id: int
    created_at: datetime
    model: str
    shadow: bool
    verdict: str


@dataclass(frozen=True)
class Event:
    at: datetime
    kind: str
    actor: str | None
    detail: str | None


@dataclass(frozen=True, kw_only=True)
class Details(ServiceRecord):
    """The record, with its files, fields to label, deliveries, earlier results and history."""

    held_against_id: int | None
    purged_at: datetime | None
    incomplete: bool
    file_path: str | None
    set_aside: bool
    is_replaced: bool
    removals: list[Removal]
    contested_by: list[int]
    files: list[str]
    fields: list[FieldToLabel]
    deliveries: list[PastDelivery]
    results: list[PastResult]
    history: list[Event]
    # The one that gave it its `diagnosis`, or one that is in conflict.
    diagnosed_by: Diagnosis | None


def load_details(connection: Connection, slide_id: int) -> Details:
    record = load_record(connection, slide_id)
    result_id = record.result_id
    own_results = results.c.slide_id == slide_id
    history = select(*events.c["at", "kind", "actor", "detail"]).where(
        events.c.slide_id == slide_id, events.c.kind.not_in(READING_EVENTS)
    )
    sent = select(*deliveries.c["id", "result_id", "destination", "artifact", "status", "reason", "attempts"]).join(
        results
    )
    past = select(*results.c["id", "created_at", "model", "shadow", "verdict"]).where(own_results)
    offered = select(review_fields, *annotations.c["label", "labeled_by", "labeled_at"]).select_from(
        review_fields.join(results).outerjoin(annotations, IS_LABEL_OF_FIELD)
    )
    of_scan = select(*scans.c["held_against_id", "purged_at", "incomplete", "file_path"]).where(scans.c.id == slide_id)
    return Details(
        **vars(record),
        **connection.execute(of_scan).one()._asdict(),
        set_aside=record.state in OUT_OF_USE,
        is_replaced=is_of_replaced_version(connection, result_id),
        removals=removals(connection, own_results),
        contested_by=list(connection.scalars(select(scans.c.id).where(scans.c.held_against_id == slide_id))),
        files=list(connection.scalars(select(output_files.c.name).where(output_files.c.result_id == result_id))),
        fields=fetch(connection, FieldToLabel, offered.where(results.c.id == result_id).order_by(review_fields.c.id)),
        deliveries=fetch(connection, PastDelivery, sent.where(own_results).order_by(deliveries.c.id)),
        results=fetch(connection, PastResult, past.order_by(results.c.id)),
        history=fetch(connection, Event, history.order_by(events.c.id)),
        diagnosed_by=diagnosis_of_scan(connection, slide_id),
    )
