"""Counts the reviewers' labels, tissue by tissue, and compares models with them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select

from pipeline.model.card import Label
from pipeline.model.names import is_tissue
from worker.storage.places import IS_LABEL_OF_FIELD
from worker.storage.states import RETIRED
from worker.storage.tables import annotation_pictures, annotations, results, review_fields, scans, studies

COMPARED_SHADOW_RESULTS = 5000
UNSTATED = "unstated"
_COUNTS = annotations.c.label.is_not(None), scans.c.state.not_in(RETIRED)


class LabeledField(NamedTuple):
    picture_id: int
    label: str
    # The patient's ID, or failing that the study's UID.
    patient: str
    tissue: str


@dataclass(frozen=True)
class ClassCount:
    label: Label
    patients: int
    fields: int


@dataclass(frozen=True)
class ModelAgreement:
    model: str
    fields: int
    agreement: float


@dataclass(frozen=True)
class ShadowAgreement:
    model: str
    slides: int
    agreement: float


@dataclass(frozen=True)
class LabelSummary:
    classes: list[ClassCount]
    tissues: dict[str, list[ClassCount]]
    models: list[ModelAgreement]
    shadows: list[ShadowAgreement]


def label_summary(connection: Connection) -> LabelSummary:
    fields = labeled_fields(connection)
    tissues = {
        tissue: _count([field for field in fields if field.tissue == tissue])
        for tissue in sorted({field.tissue for field in fields})
    }
    return LabelSummary(_count(fields), tissues, _model_agreement(connection), _shadow_agreement(connection))


def labeled_fields(connection: Connection) -> list[LabeledField]:
    """From old to new. A field's tissue is that of its slide's current result."""
    patient = func.coalesce(func.nullif(studies.c.patient_id, ""), studies.c.study_uid)
    query = (
        select(annotation_pictures.c.id, annotations.c.label, patient, func.coalesce(results.c.tissue, UNSTATED))
        .select_from(annotation_pictures.join(annotations).join(scans).join(studies))
        .outerjoin(results, results.c.id == scans.c.result_id)
        .where(*_COUNTS)
        .order_by(annotations.c.labeled_at, annotation_pictures.c.id)
    )
    rows = connection.execute(query).all()
    names = _common_names(row[3] for row in rows)
    return [LabeledField(picture_id, label, who, names[tissue]) for picture_id, label, who, tissue in rows]


def _common_names(tissues: Iterable[str]) -> dict[str, str]:
    """Spellings and parts of one organ go under its shortest name, and of those the commonest."""
    counts, names = Counter(tissues), dict[str, str]()
    for tissue in sorted(counts, key=lambda name: (len(name.split()), -counts[name])):
        names[tissue] = next((name for name in names.values() if is_tissue(tissue, name)), tissue.lower())
    return names


def _count(fields: Sequence[LabeledField]) -> list[ClassCount]:
    patients = {label: [field.patient for field in fields if field.label == label] for label in Label}
    return [ClassCount(label, len(set(own)), len(own)) for label, own in patients.items()]


def _model_agreement(connection: Connection) -> list[ModelAgreement]:
    """A place that one model offered several times counts once."""
    agrees = (func.max(review_fields.c.malignancy) >= 0.5) == (annotations.c.label == Label.MALIGNANT)
    places = (
        select(results.c.model, case((agrees, 1.0), else_=0.0).label("agrees"))
        .select_from(results.join(review_fields).join(annotations, IS_LABEL_OF_FIELD))
        .join(scans, scans.c.id == annotations.c.slide_id)
        .where(*_COUNTS, results.c.slide_id.in_(select(annotations.c.slide_id).correlate(None)))
        .where(review_fields.c.malignancy.is_not(None))
        .group_by(results.c.model, annotations.c.id, annotations.c.label)
        .subquery()
    )
    query = select(places.c.model, func.count(), func.avg(places.c.agrees)).group_by(places.c.model)
    return [ModelAgreement(model, count, float(share)) for model, count, share in connection.execute(query)]


def _shadow_agreement(connection: Connection) -> list[ShadowAgreement]:
    recent = select(*results.c["slide_id", "model", "verdict"]).where(results.c.shadow).order_by(results.c.id.desc())
    shadow = recent.limit(COMPARED_SHADOW_RESULTS).subquery()
    agreement = func.avg(case((shadow.c.verdict == scans.c.verdict, 1.0), else_=0.0))
    query = (
        select(shadow.c.model, func.count(), agreement)
        .join(scans, scans.c.id == shadow.c.slide_id)
        .where(scans.c.verdict.is_not(None))
        .group_by(shadow.c.model)
    )
    return [ShadowAgreement(model, count, float(share)) for model, count, share in connection.execute(query)]
