"""The places that the slide page lists: those with a label, and the fields that the result offers for one."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from pipeline.findings import Point
from pipeline.model.card import Label
from worker.storage.history import NotFoundError
from worker.storage.places import FIELD_KEY
from worker.storage.replacements import EARLIER_REPLACEMENTS, replacement_count
from worker.storage.tables import annotation_pictures, annotations, results, review_fields, scans


@dataclass(frozen=True)
class Place:
    key: str
    # In pixels of an image of this width. A finer level may have arrived since.
    outline_px: list[Point]
    image_width_px: int
    # It lies on images that a pick has replaced, and so not on those that the scan has now.
    is_replaced: bool
    # The address of a picture of it.
    picture: str | None
    # Why the current result offers it, if it does.
    why: str | None = None
    label: Label | None = None
    revision: int = 0
    labeled_by: str | None = None
    # How many fields training gets from it.
    field_count: int = 0


def load_places(connection: Connection, slide_id: int) -> list[Place]:
    """The offered fields, and then the other labels from old to new. A removed label is listed without a class."""
    current = replacement_count(connection, slide_id)
    offers = (
        select(review_fields, FIELD_KEY.label("key"), EARLIER_REPLACEMENTS.label("replacements"))
        .add_columns(results.c.width_px.label("image_width_px"))
        .join_from(review_fields, results)
        .join(scans, scans.c.result_id == results.c.id)
        .where(scans.c.id == slide_id, scans.c.verdict.is_not(None))
    )
    own_pictures = annotation_pictures.c.annotation_id == annotations.c.id
    labeled = select(
        annotations,
        select(func.min(annotation_pictures.c.id)).where(own_pictures).scalar_subquery().label("picture_id"),
        select(func.count()).where(own_pictures).scalar_subquery().label("field_count"),
    ).where(annotations.c.slide_id == slide_id)
    fields = {row.key: row for row in connection.execute(offers.order_by(review_fields.c.id))}
    labels = {row.key: row for row in connection.execute(labeled.order_by(annotations.c.id))}
    places = []
    for key, row in (fields | labels).items():
        field, own = fields.get(key), labels.get(key)
        left, top, right, bottom = row.x_px, row.y_px, row.x_px + row.width_px, row.y_px + row.height_px
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        outline_px = [(x, y) for x, y in (own and own.outline_px) or corners]
        picture = f"/api/label-pictures/{own.picture_id}" if own and own.picture_id else None
        picture = f"/api/files/{field.result_id}/{field.artifact}" if field else picture
        labeling = (own.label and Label(own.label), own.revision, own.labeled_by, own.field_count) if own else ()
        why = field.why if field else None
        places.append(Place(key, outline_px, row.image_width_px, row.replacements != current, picture, why, *labeling))
    return places


def load_picture(connection: Connection, picture_id: int) -> bytes:
    content: bytes | None = connection.scalar(
        select(annotation_pictures.c.content).where(annotation_pictures.c.id == picture_id)
    )
    if content is None:
        raise NotFoundError(f"There is no picture {picture_id}.")
    return content
