"""Reviewers' labels: recording them, comparing models with them, and exporting them for training."""

import csv
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select, tuple_, update

from pipeline.errors import HistogateError
from pipeline.model.card import Label
from worker.results.files import load_file
from worker.storage.database import Database
from worker.storage.history import NotFoundError, record_event
from worker.storage.places import PLACE, fields_with_labels
from worker.storage.replacements import EARLIER_REPLACEMENTS
from worker.storage.states import Status
from worker.storage.tables import now, results, review_fields, scans, studies

COMPARED_SHADOW_RESULTS = 5000


class Labeled(NamedTuple):
    label: str
    malignancy: float | None
    model: str
    # The patient's ID, or failing that the study's UID.
    patient: str
    slide_id: int
    version: int
    x_px: int
    y_px: int
    width_px: int
    height_px: int
    mpp: float
    result_id: int
    artifact: str

    @property
    def place(self) -> tuple[int, ...]:
        return self.slide_id, self.version, self.x_px, self.y_px, self.width_px, self.height_px


@dataclass(frozen=True)
class LabelCount:
    label: Label
    patients: int
    fields: int


@dataclass(frozen=True)
class ModelAgreement:
    """With the reviewers."""

    model: str
    fields: int
    agreement: float


@dataclass(frozen=True)
class ShadowAgreement:
    """With the live model."""

    model: str
    slides: int
    agreement: float


@dataclass(frozen=True)
class LabelSummary:
    classes: list[LabelCount]
    models: list[ModelAgreement]
    shadows: list[ShadowAgreement]


def set_label(database: Database, field_id: int, label: Label | None, actor: str) -> None:
    """The label belongs to the place on that version of the scan, whichever analyses offered it."""
    with database.write() as connection:
        found = select(results.c.slide_id, EARLIER_REPLACEMENTS, *review_fields.c[PLACE]).join_from(
            review_fields, results
        )
        if (field := connection.execute(found.where(review_fields.c.id == field_id)).first()) is None:
            raise NotFoundError(f"There is no field {field_id}.")
        slide_id, version, *place = field
        of_version = select(results.c.id).where(results.c.slide_id == slide_id, version == EARLIER_REPLACEMENTS)
        connection.execute(
            update(review_fields)
            .where(review_fields.c.result_id.in_(of_version), tuple_(*review_fields.c[PLACE]) == tuple_(*place))
            .values(label=label, labeled_by=actor, labeled_at=now())
        )
        record_event(connection, "label", slide_id, f"Field {field_id}: {label or 'cleared'}.", actor)


def label_summary(connection: Connection) -> LabelSummary:
    everything = _labeled(connection)
    fields, agreements = _latest(everything), defaultdict(list)
    for field in {(field.model, field.place): field for field in everything}.values():
        if field.malignancy is not None:
            agreements[field.model].append((field.malignancy >= 0.5) == (field.label == Label.MALIGNANT))
    patients = Counter(label for label, _ in {(field.label, field.patient) for field in fields})
    return LabelSummary(
        [LabelCount(label, patients[label], sum(field.label == label for field in fields)) for label in Label],
        [ModelAgreement(model, len(own), sum(own) / len(own)) for model, own in agreements.items()],
        _shadow_agreement(connection),
    )


def export_labels(database: Database, folder: Path, actor: str) -> int:
    """Returns the number of fields. Patients are numbered; nothing in the export leads back to them."""
    if folder.exists() and any(folder.iterdir()):
        raise HistogateError(f"{folder} is not empty. Export to a new folder.")
    with database.read() as connection:
        if not (fields := _latest(_labeled(connection))):
            raise HistogateError("No field is labeled yet. Label some on the console's slide pages.")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        pseudonyms: dict[str, str] = {}
        with (folder / "manifest.csv").open("w", newline="") as file:
            manifest = csv.writer(file)
            manifest.writerow(["path", "label", "patient", "mpp"])
            for number, field in enumerate(fields, 1):
                name = f"field-{number:05}.jpg"
                (folder / name).write_bytes(load_file(connection, field.result_id, field.artifact)[1])
                patient = pseudonyms.setdefault(field.patient, f"patient-{len(pseudonyms) + 1:04}")
                manifest.writerow([name, field.label, patient, round(field.mpp, 5)])
    with database.write() as connection:
        record_event(connection, "export", detail=f"{len(fields)} labeled fields.", actor=actor)
    return len(fields)


def _labeled(connection: Connection) -> list[Labeled]:
    """Each offer of a labeled place, ending with the one whose picture was labeled last."""
    labeled_slides = select(results.c.slide_id).join(review_fields).where(review_fields.c.label.in_(list(Label)))
    fields = fields_with_labels(results.c.slide_id.in_(labeled_slides))
    patient = func.coalesce(func.nullif(studies.c.patient_id, ""), studies.c.study_uid)
    others = {"model": results.c.model, "patient": patient, "slide_id": results.c.slide_id, "label": fields.c.label}
    others["version"] = EARLIER_REPLACEMENTS
    query = (
        select(*(others[name] if name in others else review_fields.c[name] for name in Labeled._fields))
        .select_from(
            review_fields.join(results).join(scans).join(studies).join(fields, fields.c.id == review_fields.c.id)
        )
        .where(fields.c.label.is_not(None), scans.c.status != Status.SKIPPED)
        .order_by(review_fields.c.labeled_at.nulls_first(), review_fields.c.id)
    )
    return list(map(Labeled._make, connection.execute(query).all()))


def _latest(fields: list[Labeled]) -> list[Labeled]:
    """A place that several analyses offered counts once."""
    return list({field.place: field for field in fields}.values())


def _shadow_agreement(connection: Connection) -> list[ShadowAgreement]:
    recent = select(*results.c["slide_id", "model", "verdict"]).where(results.c.shadow).order_by(results.c.id.desc())
    shadow = recent.limit(COMPARED_SHADOW_RESULTS).subquery()
    agreement = func.avg(case((shadow.c.verdict == scans.c.verdict, 1.0), else_=0.0))
    query = (
        select(shadow.c.model, func.count(), agreement)
        .join(scans, scans.c.id == shadow.c.slide_id)
        .where(scans.c.verdict.is_not(None))
    )
    return [
        ShadowAgreement(model, count, float(share))
        for model, count, share in connection.execute(query.group_by(shadow.c.model))
    ]
