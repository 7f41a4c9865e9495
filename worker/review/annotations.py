"""Records a reviewer's label on a place: an outline that they drew, or a field that an analysis offered."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from pipeline.errors import HistogateError
from pipeline.findings import Point
from pipeline.model.card import Label
from pipeline.slides.protocol import Box, Slide
from worker.results.files import load_file
from worker.review.fields import FieldPicture, bounds, cut_outline
from worker.storage.database import Database
from worker.storage.history import NotFoundError, record_event
from worker.storage.places import BOX, FIELD_KEY
from worker.storage.replacements import EARLIER_REPLACEMENTS
from worker.storage.states import OUT_OF_USE, State
from worker.storage.tables import annotation_pictures, annotations, now, results, review_fields, scans


class LabelConflictError(HistogateError):
    """The label or its slide is no longer as its author saw it."""


@dataclass(frozen=True)
class Change:
    # None removes the label.
    label: Label | None
    actor: str
    # The revision that the actor saw, which is 0 for a place that was never labeled. None overwrites any.
    revision: int | None = None


@dataclass(frozen=True)
class Cutting:
    """A place, with what training needs of it."""

    replacements: int
    image_width_px: int
    box: Box
    outline_px: Sequence[Point] | None
    pictures: Sequence[FieldPicture]


def cut_drawing(slide: Slide, outline_px: Sequence[Point], replacements: int) -> Cutting:
    return Cutting(replacements, slide.width_px, bounds(outline_px, slide), outline_px, cut_outline(slide, outline_px))


def label_field(database: Database, field_id: int, change: Change) -> None:
    offered = select(results.c.slide_id, FIELD_KEY).join_from(review_fields, results)
    with database.read() as connection:
        if (field := connection.execute(offered.where(review_fields.c.id == field_id)).first()) is None:
            raise NotFoundError(f"There is no field {field_id}.")
    label_place(database, field[0], field[1], change)


def label_place(database: Database, slide_id: int, key: str, change: Change, drawn: Cutting | None = None) -> None:
    """A repeat does nothing. A removed label keeps its row and revision, so that no late request brings it back."""
    own = (annotations.c.slide_id == slide_id) & (annotations.c.key == key)
    with database.write() as connection:
        state = connection.scalar(select(scans.c.state).where(scans.c.id == slide_id).with_for_update(key_share=True))
        if state is None:
            raise NotFoundError(f"There is no slide {slide_id}.")
        stored = connection.execute(select(annotations).where(own)).first()
        label, revision = (stored.label, stored.revision) if stored else (None, 0)
        # To confirm a label at its own revision does count, so that an earlier request that is late fails.
        if label == change.label and not (stored and change.revision == revision):
            return
        if change.revision not in (None, revision):
            done = f"labeled it {label}" if label else "removed the label"
            raise LabelConflictError(f"{stored.labeled_by if stored else 'Someone'} {done} in the meantime.")
        if change.label and (state in OUT_OF_USE or (drawn and state == State.RECEIVING)):
            raise LabelConflictError("A slide cannot be labeled while it is arriving, held or out of use.")
        columns = {"label": change.label, "revision": revision + 1, "labeled_by": change.actor, "labeled_at": now()}
        if change.label and not label:
            annotation_id = _add(connection, slide_id, key, drawn or _offered(connection, slide_id, key), own, columns)
        else:
            changed = update(annotations).where(own).values(columns).returning(annotations.c.id)
            annotation_id = connection.execute(changed).scalar_one()
        if change.label is None:
            connection.execute(delete(annotation_pictures).where(annotation_pictures.c.annotation_id == annotation_id))
        record_event(
            connection, "label", slide_id, f"Label {annotation_id}: {change.label or 'removed'}.", change.actor
        )


def _add(
    connection: Connection, slide_id: int, key: str, cut: Cutting, own: ColumnElement[bool], labeling: dict[str, object]
) -> int:
    connection.execute(delete(annotations).where(own))
    place = dict(zip(BOX, cut.box, strict=True)) | {"outline_px": cut.outline_px, "image_width_px": cut.image_width_px}
    columns = {"slide_id": slide_id, "key": key, "replacements": cut.replacements, **place, **labeling}
    annotation_id: int = connection.execute(insert(annotations).returning(annotations.c.id), columns).scalar_one()
    pictures = [{"annotation_id": annotation_id, **picture._asdict()} for picture in cut.pictures]
    connection.execute(insert(annotation_pictures), pictures)
    return annotation_id


def _offered(connection: Connection, slide_id: int, key: str) -> Cutting:
    image = EARLIER_REPLACEMENTS.label("replacements"), results.c.width_px.label("image_width_px")
    offers = select(review_fields, *image).join_from(review_fields, results)
    field = connection.execute(offers.where(results.c.slide_id == slide_id, FIELD_KEY.in_([key]))).first()
    if field is None:
        raise NotFoundError("The slide has no such label or field. A new label needs an outline.")
    picture = FieldPicture(field.mpp, load_file(connection, field.result_id, field.artifact)[1])
    box = Box(field.x_px, field.y_px, field.width_px, field.height_px)
    return Cutting(field.replacements, field.image_width_px, box, None, [picture])
