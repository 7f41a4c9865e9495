"""The audit trail."""

from sqlalchemy import Connection, insert

from pipeline.errors import HistogateError
from worker.storage.tables import events


class NotFoundError(HistogateError):
    """No such slide, result or token."""


def record_event(
    connection: Connection, kind: str, slide_id: int | None = None, detail: str | None = None, actor: str | None = None
) -> None:
    """`detail` never holds patient data: events outlive the erasure of a patient."""
    connection.execute(insert(events), {"kind": kind, "slide_id": slide_id, "detail": detail, "actor": actor})
