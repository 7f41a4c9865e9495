"""A label belongs to a place on one version of a scan. Several analyses may offer a row for one place."""

from typing import Any

from sqlalchemy import ColumnElement, Select, Subquery, func, select

from worker.storage.replacements import EARLIER_REPLACEMENTS
from worker.storage.tables import results, review_fields

PLACE = ("x_px", "y_px", "width_px", "height_px")
LABELING = ("label", "labeled_by", "labeled_at")


def fields_with_labels(of_results: ColumnElement[bool]) -> Subquery:
    """Each row has the last word on its place, which may have been to clear the label."""
    last_first = (review_fields.c.labeled_at.desc().nulls_last(), review_fields.c.id.desc())
    place = (results.c.slide_id, EARLIER_REPLACEMENTS, *review_fields.c[PLACE])
    columns = (
        func.first_value(own, type_=own.type).over(partition_by=place, order_by=last_first).label(own.name)
        if own.name in LABELING
        else own
        for own in review_fields.c
    )
    return select(*columns).join_from(review_fields, results).where(of_results).subquery()


def fields_to_show(slide_id: int, result_id: int | None) -> Select[*tuple[Any, ...]]:
    """The result's fields, and then the labeled places that it did not offer again."""
    fields = fields_with_labels(results.c.slide_id == slide_id)
    offers = select(review_fields.c.id, EARLIER_REPLACEMENTS.label("version"), *review_fields.c[PLACE])
    own = offers.join_from(review_fields, results).where(results.c.slide_id == slide_id).subquery()
    is_last_offer = fields.c.id.in_(select(func.max(own.c.id)).group_by(own.c.version, *own.c[PLACE]))
    shown = (fields.c.result_id == result_id) | (is_last_offer & fields.c.label.is_not(None))
    return select(fields).where(shown).order_by(fields.c.result_id.desc(), fields.c.id)
