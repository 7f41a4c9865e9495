"""A sign-off's diagnosis labels the scans that the reviewer saw, wherever the lab's own says nothing."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, select, true, update

from pipeline.model.card import Label
from worker.lifecycle.matching import SEVERITY
from worker.storage.database import batches
from worker.storage.diagnoses import Diagnosis, Source, Standing, find_diagnoses
from worker.storage.learning_tables import diagnoses, slide_diagnoses

SCANS_AT_ONCE = 2000


def signed_ids(connection: Connection, scan_ids: Sequence[int]) -> set[int]:
    signed = select(slide_diagnoses.c.signed_id).where(slide_diagnoses.c.signed_id.is_not(None).is_(true()))
    return {
        own
        for some in batches(scan_ids, SCANS_AT_ONCE)
        for own in connection.scalars(signed.where(slide_diagnoses.c.id.in_(some)))
    }


def apply_signed(connection: Connection, diagnosis_ids: Collection[int]) -> None:
    """For the sign-offs' among these, after they or the lab's have changed. The caller holds the diagnoses' lock."""
    which = diagnoses.c.id.in_(diagnosis_ids), diagnoses.c.source == Source.SIGN_OFF
    for signed in find_diagnoses(connection, *which) if diagnosis_ids else ():
        covered = slide_diagnoses.c.signed_id == signed.id
        is_left_to_it = slide_diagnoses.c.diagnosis_id.is_(None) | (slide_diagnoses.c.diagnosis_id == signed.id)
        is_used = False
        if not signed.ended_at:
            labs = connection.execute(select(slide_diagnoses.c.label, is_left_to_it).where(covered)).all()
            is_used = not _differs(signed, [None if is_own else label for label, is_own in labs])
            standing = Standing.MATCHED if is_used else Standing.OVERRULED
            connection.execute(update(diagnoses).where(diagnoses.c.id == signed.id).values(standing=standing))
        match = {"label": signed.label, "diagnosis_id": signed.id} if is_used else {"label": None, "diagnosis_id": None}
        connection.execute(update(slide_diagnoses).where(covered, is_left_to_it).values(match))


def _differs(signed: Diagnosis, labs: list[Label | None]) -> bool:
    """A malignant case need not show it on every slide, so a milder label on only some of them is no difference."""
    if not (severities := [SEVERITY.index(label) for label in labs if label]):
        return False
    own = SEVERITY.index(signed.label)
    return max(severities) > own or (all(labs) and max(severities) < own)
