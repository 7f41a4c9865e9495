"""The API for diagnoses."""

import asyncio
from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect

from pipeline.spreadsheet import SheetRow
from worker.review import diagnoses
from worker.review.diagnosis_import import Importer, RowOutcome, count_outcomes
from worker.review.diagnosis_rows import LAYOUT, read_entries
from worker.storage.diagnoses import Diagnosis, Source
from worker.storage.tables import MAX_ID
from worker.web.access import OwnContext, Reviewer, Viewer, audit
from worker.web.api import RowId

router = APIRouter(prefix="/api/diagnoses")

TOO_LARGE = f"The request is larger than {LAYOUT.max_bytes // 2**20} MB, which is the limit."


class NewDiagnosis(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    accession: str | None = None
    container_id: str | None = Field(None, validation_alias=AliasChoices("container_id", "barcode"))
    patient_id: str | None = None
    label: str | None = None


class Imported(BaseModel):
    counts: dict[str, int]
    rows: list[RowOutcome]


class DiagnosisQuery(diagnoses.DiagnosisFilters):
    limit: int = Field(50, ge=1, le=1000)
    cursor: int = Field(0, ge=0, le=MAX_ID, description="`next_cursor` of the page before")


class DiagnosisPage(BaseModel):
    diagnoses: list[Diagnosis]
    next_cursor: int | None


_BODIES = {
    "text/csv": {"schema": {"type": "string"}},
    "application/json": {"schema": {"type": "array", "items": NewDiagnosis.model_json_schema()}},
}


@router.post("", openapi_extra={"requestBody": {"required": True, "content": _BODIES}})
async def import_diagnoses(request: Request, context: OwnContext, user: Reviewer, correct: bool = False) -> Imported:
    """Records diagnoses by accession or barcode. With `correct`, they replace earlier ones that differ."""
    media_type = request.headers.get("content-type", "").lower()
    if media_type.startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, as text/csv or application/json.")
    body = await _read_body(request, context.settings.network_timeout_s)

    def record() -> Imported:
        rows = _json_rows(body) if media_type.startswith("application/json") else LAYOUT.parse(body, "The file")
        entries = read_entries(rows, context.settings.diagnosis_terms)
        outcomes = Importer(context.database, Source.API, user.name, correct).run(entries)
        return Imported(counts=count_outcomes(outcomes), rows=outcomes)

    return await run_in_threadpool(record)


@router.get("")
def list_diagnoses(context: OwnContext, user: Viewer, query: Annotated[DiagnosisQuery, Query()]) -> DiagnosisPage:
    """One page, with the oldest first."""
    with context.database.read() as connection:
        found = diagnoses.find_page(connection, query, query.limit + 1, query.cursor)
    audit(context, user, "search", detail="Diagnoses.")
    page = found[: query.limit]
    return DiagnosisPage(diagnoses=page, next_cursor=page[-1].id if len(found) > query.limit else None)


@router.delete("/{diagnosis_id}", status_code=204)
def withdraw_diagnosis(context: OwnContext, user: Reviewer, diagnosis_id: RowId) -> None:
    """It no longer holds, and stays as history."""
    diagnoses.withdraw(context.database, diagnosis_id, user.name)


async def _read_body(request: Request, timeout_s: float) -> bytes:
    stream, body = request.stream(), bytearray()
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), timeout_s):
            body += chunk
            if len(body) > LAYOUT.max_bytes:
                raise HTTPException(413, TOO_LARGE)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(400, "The request stalled or was broken off.") from error
    return bytes(body)


def _json_rows(body: bytes) -> Iterable[SheetRow]:
    is_one = body.lstrip().startswith(b"{")
    try:
        given = TypeAdapter(list[NewDiagnosis]).validate_json(b"[%b]" % body if is_one else body)
    except ValidationError as error:
        raise RequestValidationError(error.errors()[:1]) from None
    return (SheetRow(number, one.model_dump(exclude_none=True), False) for number, one in enumerate(given, 1))
