"""A label belongs to a place on one version of a scan. Several analyses may offer a field at that place."""

from sqlalchemy import ColumnElement, Text, cast, literal

from worker.storage.replacements import EARLIER_REPLACEMENTS
from worker.storage.tables import annotations, results, review_fields

BOX = ("x_px", "y_px", "width_px", "height_px")


def _field_key() -> ColumnElement[str]:
    key: ColumnElement[str] = literal("field", Text)
    for part in (EARLIER_REPLACEMENTS, *review_fields.c[BOX]):
        key = key.concat("-").concat(cast(part, Text))
    return key


# Both are for a query of `review_fields` with their `results`.
FIELD_KEY = _field_key()
IS_LABEL_OF_FIELD = (annotations.c.slide_id == results.c.slide_id) & (annotations.c.key == FIELD_KEY)
