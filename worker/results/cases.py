"""A case: the scans of one patient that share a study or an accession number, under their worst finding."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import Connection, select

from dicom_io.header import Identity
from pipeline.findings import Verdict
from worker.context import Context
from worker.results.queries import load_record, load_records
from worker.results.record import ServiceRecord
from worker.storage.instances import identity_of
from worker.storage.rows import ScanRow
from worker.storage.states import Status
from worker.storage.tables import scans, studies


@dataclass(frozen=True)
class Case:
    study_uid: str
    patient_id: str
    patient_name: str
    accession: str
    finding: Verdict
    analyzed_count: int
    slides: list[ServiceRecord]


def load_case(context: Context, slide_id: int) -> Case:
    with context.database.read() as connection:
        own = load_record(connection, slide_id)
        records = load_records(connection, _members(context, connection, own))
    verdicts = {record.verdict for record in records if record.status != Status.SKIPPED}
    finding = Verdict.BENIGN if verdicts == {Verdict.BENIGN} else Verdict.INDETERMINATE
    return Case(
        study_uid=own.study_uid,
        patient_id=own.patient_id,
        patient_name=own.patient_name,
        accession=own.accession,
        finding=Verdict.MALIGNANT if Verdict.MALIGNANT in verdicts else finding,
        analyzed_count=sum(record.status == Status.ANALYZED for record in records),
        slides=records,
    )


def _members(context: Context, connection: Connection, own: ServiceRecord) -> list[int]:
    """The most suspicious comes first."""
    related = studies.c.study_uid == own.study_uid if own.study_uid else scans.c.id == own.id
    # Without a patient ID, nothing says that two studies are one patient's.
    if own.patient_id and own.accession:
        related |= studies.c.accession == own.accession
    rows = connection.execute(
        select(scans)
        .join(studies)
        .where(studies.c.patient_id == own.patient_id, related)
        .order_by(scans.c.suspicion.desc(), scans.c.id)
    ).all()
    found = {row.id: identity_of(connection, context.spool, ScanRow.from_row(row)) for row in rows}
    of_issuer = _agreeing(own.id, {slide_id: who.issuer for slide_id, who in found.items()})
    of_name = _agreeing(own.id, {slide_id: _spelling(who, found.values()) for slide_id, who in found.items()})
    return [
        slide_id
        for slide_id, who in found.items()
        if slide_id in of_issuer and (slide_id in of_name or who.study_uid == own.study_uid)
    ]


def _agreeing(own_id: int, stated: Mapping[int, str]) -> set[int]:
    """A scan that states nothing agrees with the others only if those agree among themselves."""
    is_disputed = len(set(stated.values()) - {""}) > 1
    return {slide_id for slide_id, value in stated.items() if not is_disputed or value == stated[own_id]}


def _spelling(who: Identity, everyone: Iterable[Identity]) -> str:
    """One for all ways to write a name."""
    return next(other for other in everyone if other.is_same_patient(replace(who, issuer=""))).patient_name.strip("^= ")
