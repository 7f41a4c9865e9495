"""A stored sign-off."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from pipeline.findings import Verdict
from pipeline.model.card import Label
from worker.storage.case_tables import sign_offs, signed_slides
from worker.storage.diagnoses import Standing
from worker.storage.learning_tables import diagnoses


@dataclass(frozen=True)
class SignOff:
    id: int
    seen: str
    # The case's, when it was signed off.
    finding: Verdict
    agrees: bool | None
    diagnosis: Label | None
    diagnosis_id: int | None
    comment: str
    signed_by: str
    signed_at: datetime
    # By reopening the case, or by its next sign-off.
    ended_by: str | None
    ended_at: datetime | None
    # Of its diagnosis.
    standing: Standing | None


_SIGN_OFF = TypeAdapter(SignOff)
_COLUMNS = [own.name for own in fields(SignOff) if own.name != "standing"]


def find_sign_offs(connection: Connection, scan_ids: Collection[int]) -> list[SignOff]:
    """All that ever covered any of these scans. The latest comes first."""
    covering = select(signed_slides.c.sign_off_id).where(signed_slides.c.slide_id.in_(scan_ids))
    query = select(*sign_offs.c[*_COLUMNS], diagnoses.c.standing).outerjoin_from(sign_offs, diagnoses)
    rows = connection.execute(query.where(sign_offs.c.id.in_(covering)).order_by(sign_offs.c.id.desc()))
    return [_SIGN_OFF.validate_python(row._asdict()) for row in rows]


def only_of_scans(connection: Connection, scan_ids: Collection[int]) -> list[SignOff]:
    """Those that cover no other scan."""
    found = find_sign_offs(connection, scan_ids)
    shared = select(signed_slides.c.sign_off_id).where(
        signed_slides.c.sign_off_id.in_([one.id for one in found]), signed_slides.c.slide_id.not_in(scan_ids)
    )
    shared_ids = set(connection.scalars(shared))
    return [one for one in found if one.id not in shared_ids]
