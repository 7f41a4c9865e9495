"""The API for reviewers' labels."""

from typing import Annotated

from fastapi import APIRouter, Body, Path, Response
from pydantic import BaseModel, ConfigDict, Field

from pipeline.model.card import Label
from pipeline.slides.levels import MAX_SIDE_PX
from worker.review import annotations, labels, places
from worker.storage.replacements import replacement_count
from worker.web.access import OwnContext, Reviewer, Viewer
from worker.web.api import RowId
from worker.web.viewing import OwnScans

router = APIRouter(prefix="/api")

MAX_POINTS = 5000
Coordinate = Annotated[float, Field(ge=-MAX_SIDE_PX, le=2 * MAX_SIDE_PX)]


class Drawing(BaseModel):
    pixels: str = Field(description="From the view's `tiling`, to whose size the outline refers")
    outline_px: list[tuple[Coordinate, Coordinate]] = Field(min_length=3, max_length=MAX_POINTS)


class Labeling(BaseModel):
    model_config = ConfigDict(extra="forbid")

    label: Label | None = Field(description="Null removes the label")
    revision: int | None = Field(None, description="The place's, or 0 for a new one. If it has changed since, 409")
    drawing: Drawing | None = Field(None, description="Makes a new place, or brings a removed one back")


@router.get("/results/{slide_id}/labels")
def list_places(context: OwnContext, _: Viewer, slide_id: RowId) -> list[places.Place]:
    """The slide's labeled places, and the fields that its result offers for a label."""
    with context.database.read() as connection:
        return places.load_places(connection, slide_id)


@router.put("/results/{slide_id}/labels/{key}")
def label_place(
    context: OwnContext,
    user: Reviewer,
    open_scans: OwnScans,
    slide_id: RowId,
    key: Annotated[str, Path(pattern=r"^(field(-\d+){5}|drawn-[a-z0-9]+)$", max_length=80)],
    body: Labeling,
) -> list[places.Place]:
    """The caller chooses the key of a new place, `drawn-` and some letters or digits, so a repeat makes no second."""
    drawn = None
    if body.label and body.drawing and key.startswith("drawn-"):
        # Counted before the pixels are checked, so that a pick in between fails that check.
        with context.database.read() as connection:
            replacements = replacement_count(connection, slide_id)
        with open_scans.open(slide_id, body.drawing.pixels) as scan:
            drawn = annotations.cut_drawing(scan.slide, body.drawing.outline_px, replacements)
    change = annotations.Change(body.label, user.name, body.revision)
    annotations.label_place(context.database, slide_id, key, change, drawn)
    return list_places(context, user, slide_id)


@router.put("/fields/{field_id}/label", status_code=204)
def label_field(
    context: OwnContext, user: Reviewer, field_id: RowId, label: Annotated[Label | None, Body(embed=True)] = None
) -> None:
    """Labels one of a result's `fields`. Null clears the label."""
    annotations.label_field(context.database, field_id, annotations.Change(label, user.name))


@router.get("/label-pictures/{picture_id}", response_class=Response)
def get_picture(context: OwnContext, _: Viewer, picture_id: RowId) -> Response:
    """A field that was cut for a label."""
    with context.database.read() as connection:
        return Response(places.load_picture(connection, picture_id), media_type="image/jpeg")


@router.get("/labels")
def get_labels(context: OwnContext, _: Viewer) -> labels.LabelSummary:
    """Patients labeled per class, each model's agreement with the reviewers, and shadow models' with the live one."""
    with context.database.read() as connection:
        return labels.label_summary(connection)
