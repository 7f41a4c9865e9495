"""Changes of a slide's state, each with its row in the events table."""

from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from pipeline.errors import HistogateError
from worker.db.tables import FINAL, Status, events, now, slides

# The worklist's order. A score from 0 to 1 is added within a verdict.
SUSPICION_OF_VERDICT = {"malignant": 4, "indeterminate": 2, "benign": 0}
UNKNOWN_SUSPICION, SKIPPED_SUSPICION = 2, -1


class NotFoundError(HistogateError):
    """No such slide, result or token."""


def record_event(
    connection: Connection, kind: str, slide_id: int | None = None, detail: str | None = None, actor: str | None = None
) -> None:
    """`detail` never holds patient data: events outlive the erasure of a patient."""
    connection.execute(insert(events), {"kind": kind, "slide_id": slide_id, "detail": detail, "actor": actor})


def lock_slide(connection: Connection, slide_id: int) -> Row[Any]:
    """Whoever changes a slide's jobs or deliveries takes this first, which rules out deadlocks."""
    slide = connection.execute(select(slides).where(slides.c.id == slide_id).with_for_update(key_share=True)).first()
    if slide is None:
        raise NotFoundError(f"There is no slide {slide_id}.")
    return slide


def set_status(
    connection: Connection, slide_id: int, status: Status, reason: str | None = None, **columns: Any
) -> None:
    columns = {"verdict": None, "anomalous": None, "score": None, "model": None, **columns}
    if columns["verdict"]:
        suspicion = SUSPICION_OF_VERDICT[columns["verdict"]] + (columns["score"] or 0)
    else:
        suspicion = SKIPPED_SUSPICION if status == Status.SKIPPED else UNKNOWN_SUSPICION
    finished_at = now() if status in FINAL else None
    connection.execute(
        update(slides).where(slides.c.id == slide_id),
        {"status": status, "reason": reason, "suspicion": suspicion, "finished_at": finished_at, **columns},
    )
    record_event(connection, status, slide_id, reason)
