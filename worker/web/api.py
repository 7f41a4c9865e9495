"""The JSON API. The console's pages call these same functions."""

import mimetypes
from collections.abc import Iterator
from enum import StrEnum
from itertools import chain
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from worker.auth.tokens import Role
from worker.operating import actions, details
from worker.results import queries
from worker.results.files import load_file
from worker.results.filters import Filters
from worker.results.formats import chunks, csv_lines, json_line
from worker.results.record import Page
from worker.storage.tables import MAX_ID
from worker.web.access import OwnContext, Reviewer, Viewer, audit, require

router = APIRouter(prefix="/api")

RowId = Annotated[int, Path(ge=1, le=MAX_ID)]
Action = StrEnum("Action", {name: name for name in actions.ACTIONS})  # type: ignore[misc]
REVIEWER_ACTIONS = {"release", "decline", "urgent"}
MEDIA_TYPES = {"dcm": "application/dicom", "geojson": "application/geo+json"}


class PageQuery(Filters):
    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(None, description="`next_cursor` of the page before")


class Target(BaseModel):
    """What an action was meant for."""

    version: int | None = Field(None, description="The record's `version`. If the slide has changed since, 409")
    delivery: int | None = Field(None, ge=1, le=MAX_ID, description="For `removed`: only this one of its `removals`")


class ExportQuery(Filters):
    format: Literal["csv", "jsonl"] = "csv"


@router.get("/results")
def list_results(context: OwnContext, user: Viewer, query: Annotated[PageQuery, Query()]) -> Page:
    """One page of current results."""
    with context.database.read() as connection:
        page = queries.find_page(connection, query, query.limit, query.cursor)
    audit(context, user, "search", detail=query.summary)
    return page


@router.get("/results/export", response_class=StreamingResponse)
def export_results(context: OwnContext, user: Viewer, query: Annotated[ExportQuery, Query()]) -> Response:
    """Every match, streamed as CSV or JSON lines."""
    audit(context, user, "export", detail=query.summary)
    records = queries.find_all(context.database, query)
    # The byte-order mark makes Excel read the file as UTF-8.
    lines: Iterator[str] = chain("\ufeff", csv_lines(records)) if query.format == "csv" else map(json_line, records)
    headers = {"Content-Disposition": f'attachment; filename="results.{query.format}"'}
    return StreamingResponse(chunks(lines), 200, headers, "text/csv" if query.format == "csv" else "application/jsonl")


@router.get("/results/{slide_id}")
def get_result(context: OwnContext, user: Viewer, slide_id: RowId) -> details.Details:
    """The record, with its files, fields to label, deliveries, earlier results and history."""
    with context.database.read() as connection:
        found = details.load_details(connection, slide_id)
    audit(context, user, "view", slide_id)
    return found


@router.post("/results/{slide_id}/{action}", status_code=204)
def act_on_slide(
    context: OwnContext, user: Reviewer, slide_id: RowId, action: Action, target: Annotated[Target, Query()]
) -> None:
    """Reviewers may release, decline and mark urgent. The rest needs an operator."""
    require(user, role_for(action))
    if action == "removed" and target.delivery:
        actions.confirm_removal(context, slide_id, target.delivery, user.name)
    else:
        actions.act(context, action, slide_id, user.name, target.version)


@router.get("/files/{result_id}/{name}", response_class=Response)
def get_file(
    context: OwnContext, user: Viewer, result_id: RowId, name: Annotated[str, Path(pattern=r"^[\w.-]+$")]
) -> Response:
    """One of the `files` of a result."""
    with context.database.read() as connection:
        slide_id, content = load_file(connection, result_id, name)
    if (media_type := MEDIA_TYPES.get(name.rpartition(".")[2])) is None:
        return Response(content, media_type=mimetypes.guess_type(name)[0])
    audit(context, user, "download", slide_id, name)
    return Response(
        content, 200, {"Content-Disposition": f'attachment; filename="slide-{slide_id}-{name}"'}, media_type
    )


def role_for(action: str) -> Role:
    return Role.REVIEWER if action in REVIEWER_ACTIONS else Role.OPERATOR
