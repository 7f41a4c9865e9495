"""The scans of some cases, with all that decides a case's finding, its urgency and whether it is open."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, exists, select, true

from dicom_io.header import OTHER_KIND
from worker.storage.case_tables import sign_offs, signed_slides, slide_cases
from worker.storage.diagnoses import Source
from worker.storage.learning_tables import diagnoses, slide_diagnoses
from worker.storage.states import RETIRED, UNDER_WAY, DeliveryStatus, Priority, State
from worker.storage.tables import deliveries, instances, jobs, results, scans, studies


@dataclass(frozen=True)
class Member:
    id: int
    case_id: int
    patient_id: str
    patient_name: str
    accession: str
    container_id: str
    received_at: datetime
    state: str
    unsettled: bool
    # Such as a report or a summary that an archive has forwarded.
    is_other_kind: bool
    is_urgent: bool
    # Another version is held against it.
    is_contested: bool
    result_id: int | None
    verdict: str | None
    score: float | None
    suspicion: float
    anomalous: bool | None
    needs_rescan: bool | None
    tissue: str | None
    validated: bool | None
    is_whole_slide: bool | None
    analyzed_at: datetime | None
    supersedes_id: int | None
    awaits_release: bool
    # A sign-off in force covers it, with the result that it has now.
    is_signed: bool
    diagnosis: str | None
    # When the lab's own diagnosis was recorded, if that is what it has.
    diagnosed_at: datetime | None
    closed_at: datetime | None
    reopened_at: datetime | None

    @property
    def is_left_out(self) -> bool:
        """It is filed with the case, but is none of its slides."""
        return self.state in RETIRED or self.is_other_kind

    @property
    def is_held(self) -> bool:
        return self.state == State.CONFLICT or self.is_contested

    @property
    def has_failed(self) -> bool:
        return self.state in (State.FAILED, State.CANCELLED, State.REANALYSIS_FAILED)

    @property
    def is_unfinished(self) -> bool:
        """Images that are not yet sorted out may be a rescan."""
        return self.state in UNDER_WAY or (self.unsettled and not self.has_failed)


def load_members(connection: Connection, case_ids: Collection[int]) -> dict[int, list[Member]]:
    """By case, each in the order of arrival."""
    members = defaultdict(list)
    for row in connection.execute(_MEMBERS, {"cases": list(case_ids)}):
        members[row.case_id].append(Member(*row))
    return dict(members)


# Built once: every change to a scan runs it. IS TRUE keeps a condition from choosing the index.
_held = scans.alias()
_has_urgent_job = exists().where(jobs.c.slide_id == scans.c.id, jobs.c.priority == Priority.URGENT)
_COLUMNS = {
    **dict(slide_cases.c.items()),
    **{name: results.c[name] for name in ("tissue", "validated", "is_whole_slide", "supersedes_id")},
    **{name: studies.c[name] for name in ("patient_id", "patient_name", "accession")},
    "is_other_kind": exists().where(instances.c.slide_id == scans.c.id, instances.c.skip_reason.startswith(OTHER_KIND)),
    "is_urgent": (scans.c.priority == Priority.URGENT) | _has_urgent_job,
    "is_contested": exists().where(_held.c.held_against_id == scans.c.id),
    "analyzed_at": results.c.created_at,
    "awaits_release": exists().where(
        deliveries.c.result_id == scans.c.result_id,
        (deliveries.c.status == DeliveryStatus.AWAITING_RELEASE).is_(true()),
    ),
    "is_signed": exists().where(
        signed_slides.c.slide_id == scans.c.id,
        signed_slides.c.result_id.is_not_distinct_from(scans.c.result_id),
        sign_offs.c.id == signed_slides.c.sign_off_id,
        sign_offs.c.ended_at.is_(None),
        slide_cases.c.reopened_at.is_(None) | (slide_cases.c.reopened_at < sign_offs.c.signed_at),
    ),
    "diagnosis": slide_diagnoses.c.label,
    "diagnosed_at": diagnoses.c.recorded_at,
}
_MEMBERS = (
    select(*((_COLUMNS[name] if name in _COLUMNS else scans.c[name]).label(name) for name in Member.__annotations__))
    .select_from(slide_cases)
    .join(scans, scans.c.id == slide_cases.c.id)
    .join(studies, studies.c.id == scans.c.study_id)
    .outerjoin(results, results.c.id == scans.c.result_id)
    .outerjoin(slide_diagnoses, slide_diagnoses.c.id == scans.c.id)
    .outerjoin(
        diagnoses,
        (diagnoses.c.id == slide_diagnoses.c.diagnosis_id)
        & slide_diagnoses.c.label.is_not(None)
        & (diagnoses.c.source != Source.SIGN_OFF),
    )
    .where(slide_cases.c.case_id.in_(bindparam("cases")))
    .order_by(slide_cases.c.case_id, slide_cases.c.id)
)
