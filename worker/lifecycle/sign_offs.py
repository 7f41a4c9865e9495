"""Every change to sign-offs. The caller holds the lock of the diagnoses, and then that of the cases."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, update

from pipeline.model.card import Label
from worker.lifecycle.cases import note_change
from worker.lifecycle.diagnoses import add_signed_diagnosis, end_diagnoses
from worker.results.cases import Review
from worker.results.members import Member
from worker.storage.case_tables import sign_offs, signed_slides
from worker.storage.diagnoses import Standing
from worker.storage.identifiers import Identifiers
from worker.storage.sign_offs import SignOff
from worker.storage.states import State
from worker.storage.tables import now


@dataclass(frozen=True)
class Opinion:
    agrees: bool | None
    diagnosis: Label | None
    comment: str


def add_sign_off(connection: Connection, case: Review, live: Sequence[Member], opinion: Opinion, reviewer: str) -> int:
    """It takes the place of any that is in force. A held version gets no label, since it may be another patient's."""
    end_sign_offs(connection, case.sign_offs, Standing.REPLACED, reviewer)
    row = vars(opinion) | {"seen": case.seen, "finding": case.finding, "signed_by": reviewer}
    if opinion.diagnosis:
        named = Identifiers(accession=case.accession, patient_id=case.patient_id)
        labeled = [one.id for one in live if one.state != State.CONFLICT]
        row["diagnosis_id"] = add_signed_diagnosis(connection, named, opinion.diagnosis, labeled, reviewer)
    sign_off_id: int = connection.execute(insert(sign_offs).returning(sign_offs.c.id), row).scalar_one()
    covered = [{"sign_off_id": sign_off_id, "slide_id": one.id, "result_id": one.result_id} for one in live]
    connection.execute(insert(signed_slides), covered)
    note_change(connection, [one.id for one in live])
    return sign_off_id


def end_sign_offs(connection: Connection, found: Collection[SignOff], standing: Standing, actor: str) -> None:
    """They stay as history, and so do their diagnoses."""
    in_force = [one for one in found if not one.ended_at]
    own = sign_offs.c.id.in_([one.id for one in in_force])
    connection.execute(update(sign_offs).where(own).values(ended_by=actor, ended_at=now()))
    standing_ids = [one.diagnosis_id for one in in_force if one.diagnosis_id and one.standing != Standing.WITHDRAWN]
    end_diagnoses(connection, standing_ids, standing, actor)
    # A case may have been split since, and its other part opens too.
    covered = signed_slides.select().where(signed_slides.c.sign_off_id.in_([one.id for one in in_force]))
    note_change(connection, [row.slide_id for row in connection.execute(covered)])


def delete_sign_offs(connection: Connection, erased: Collection[SignOff]) -> None:
    connection.execute(delete(sign_offs).where(sign_offs.c.id.in_([one.id for one in erased])))
