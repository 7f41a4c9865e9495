"""A stored diagnosis, and the states that it can be in."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, select

from pipeline.model.card import Label
from worker.storage.identifiers import Identifiers
from worker.storage.learning_tables import diagnoses, slide_diagnoses


class Source(StrEnum):
    COMMAND = "command"
    API = "api"
    SIGN_OFF = "sign_off"


class Standing(StrEnum):
    MATCHED = "matched"
    ZEROS_RESTORED = "zeros_restored"
    MILDER_THAN_CASE = "milder_than_case"
    WAITING = "waiting"
    MISMATCH = "mismatch"
    SEVERAL_SPELLINGS = "several_spellings"
    SEVERAL_PATIENTS = "several_patients"
    SEVERAL_CASES = "several_cases"
    DISPUTED = "disputed"
    WORSE_THAN_CASE = "worse_than_case"
    OVERRULED = "overruled"
    REPLACED = "replaced"
    WITHDRAWN = "withdrawn"

    @property
    def sentence(self) -> str:
        return _SENTENCES[self]


_SENTENCES = {
    Standing.MATCHED: "",
    Standing.ZEROS_RESTORED: "It matches once the number is written as in the scan, with its leading zeros.",
    Standing.MILDER_THAN_CASE: "Its case is malignant. Not every slide need show that, so it keeps its own label.",
    Standing.WAITING: "No scan has it yet. It is kept, and waits for its scan.",
    Standing.MISMATCH: "The scan with it states another accession or patient ID.",
    Standing.SEVERAL_SPELLINGS: "It fits several numbers that differ in leading zeros. Save the column as text.",
    Standing.SEVERAL_PATIENTS: "Scans of more than one patient have it. Add a patient_id column.",
    Standing.SEVERAL_CASES: "Scans of more than one case have this barcode. Add an accession column.",
    Standing.DISPUTED: "Another diagnosis gives the same scan another label. Correct or withdraw one of them.",
    Standing.WORSE_THAN_CASE: "A slide's diagnosis is worse than its case's. Correct or withdraw one of them.",
    Standing.OVERRULED: "The lab's own diagnosis differs from this sign-off, and goes before it. Correct one of them.",
    Standing.REPLACED: "A later diagnosis took its place.",
    Standing.WITHDRAWN: "It was withdrawn.",
}
# Only these give a scan its label.
APPLIED = (Standing.MATCHED, Standing.ZEROS_RESTORED, Standing.MILDER_THAN_CASE)
CONFLICTS = tuple(set(Standing) - {*APPLIED, Standing.WAITING, Standing.REPLACED, Standing.WITHDRAWN})
IN_FORCE = diagnoses.c.ended_at.is_(None)


@dataclass(frozen=True)
class Diagnosis:
    id: int
    accession: str
    container_id: str
    patient_id: str
    label: Label
    standing: Standing
    source: Source
    recorded_by: str
    recorded_at: datetime
    ended_by: str | None
    ended_at: datetime | None

    @property
    def identifiers(self) -> Identifiers:
        return Identifiers(self.accession, self.container_id, self.patient_id)


_DIAGNOSIS = TypeAdapter(Diagnosis)


def find_diagnoses(connection: Connection, *which: ColumnElement[bool], limit: int | None = None) -> list[Diagnosis]:
    """The oldest comes first."""
    query = select(*diagnoses.c[tuple(Diagnosis.__dataclass_fields__)]).where(*which)
    rows = connection.execute(query.order_by(diagnoses.c.id).limit(limit))
    return [_DIAGNOSIS.validate_python(row._asdict()) for row in rows]


def diagnosis_of_scan(connection: Connection, scan_id: int) -> Diagnosis | None:
    own = select(slide_diagnoses.c.diagnosis_id).where(slide_diagnoses.c.id == scan_id).scalar_subquery()
    return next(iter(find_diagnoses(connection, diagnoses.c.id == own)), None)
