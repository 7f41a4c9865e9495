"""Chooses, among the slides that the service holds, those that a model for one tissue can learn from."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from functools import cache, partial
from pathlib import Path

from sqlalchemy import Connection, func, select

from pipeline.identifiers import spelling
from pipeline.model.card import Label
from pipeline.model.names import are_stain, is_stated, is_tissue
from pipeline.training.data.manifest import Row, patient_key
from pipeline.training.slides.diagnosed import DiagnosedSlide
from worker.context import Context
from worker.lifecycle.scans import find_scans
from worker.storage.feature_files import read_features
from worker.storage.instances import identity_of
from worker.storage.learning_tables import diagnoses, slide_diagnoses, slide_features
from worker.storage.spool import Spool
from worker.storage.tables import results, scans, studies


class LeftOut(StrEnum):
    NO_RESULT = "It has no result, or is a held version."
    STILL = "It is a still image."
    OTHER_TISSUE = "It is of another tissue."
    UNSTATED_TISSUE = "Nothing states its tissue. If all such slides are of this tissue, give --include-unstated."
    NO_DIAGNOSIS = "It has no diagnosis."
    DIAGNOSIS_IN_CONFLICT = "Its diagnosis is in conflict. See `histogate diagnoses list --show conflicting`."
    CONTESTED = "Another version of it is held."
    NO_FEATURES = "No features were kept: it had no usable H&E tissue, they were removed, or it predates their keeping."
    OTHER_STAIN = "Its header names another stain."
    NO_PATIENT = "It has no patient ID, so patients cannot be kept apart. Add a patient_id column to its diagnosis."
    NO_ISSUER = "Its patient ID comes from several issuers, and it states none."
    OTHER_FEATURES = "Its features were made in another way: by another model's recipe, precision or release."
    RESCANNED = "A later scan of the same glass slide is used."
    TRAINED_ON = "The model was trained on its patient."


@dataclass(frozen=True)
class HeldSlide:
    id: int
    source: str
    received_at: datetime
    accession: str
    container_id: str
    patient_id: str
    # None where an earlier release stored the scan.
    issuer: str | None
    is_contested: bool
    label: Label | None
    diagnosis_id: int | None
    # Whether the label is the glass slide's own.
    is_own_label: bool | None
    # Of the result that stands.
    is_whole_slide: bool | None
    tissue: str | None
    scanner: str | None
    model: str | None
    verdict: str | None
    score: float | None
    file_name: str | None
    feature_key: str | None
    stains: list[str] | None


@dataclass(frozen=True)
class Wanted:
    tissue: str
    stain: str | None
    # The user's word that slides without a stated tissue are of this one.
    includes_unstated: bool = False

    def objection(self, slide: HeldSlide) -> LeftOut | None:
        stains = list(filter(is_stated, slide.stains or ()))
        objections = {
            LeftOut.NO_RESULT: not slide.verdict,
            LeftOut.STILL: not slide.is_whole_slide,
            LeftOut.OTHER_TISSUE: slide.tissue and not _is_tissue(slide.tissue, self.tissue),
            LeftOut.NO_DIAGNOSIS: not slide.diagnosis_id,
            LeftOut.UNSTATED_TISSUE: not (slide.tissue or self.includes_unstated),
            LeftOut.DIAGNOSIS_IN_CONFLICT: not slide.label,
            LeftOut.CONTESTED: slide.is_contested,
            LeftOut.NO_FEATURES: not slide.file_name,
            LeftOut.OTHER_STAIN: self.stain and stains and not are_stain(stains, self.stain),
            LeftOut.NO_PATIENT: not slide.patient_id,
        }
        return next((reason for reason, applies in objections.items() if applies), None)


_is_tissue = cache(is_tissue)


def find_suited(context: Context, wanted: Wanted, left_out: Counter[str]) -> list[HeldSlide]:
    """The oldest comes first. Their features may be of several kinds."""
    suited = []
    with context.database.read() as connection:
        for slide in _diagnosed_or_measured(connection):
            if objection := wanted.objection(slide):
                left_out[objection] += 1
            else:
                suited.append(_with_issuer(connection, context.spool, slide))
    return sorted(suited, key=lambda slide: (slide.received_at, slide.id))


def as_rows(slides: Sequence[HeldSlide], left_out: Counter[str]) -> dict[Row, HeldSlide]:
    """Each glass slide once, under a name for its patient that holds across cases."""
    issuers = defaultdict(set)
    for slide in (slide for slide in slides if slide.issuer):
        issuers[patient_key(slide.patient_id)].add(slide.issuer)
    latest: dict[tuple[str, str], tuple[Row, HeldSlide]] = {}
    for slide in slides:
        plain, with_issuer = patient_names(slide)
        if (is_shared := len(issuers[plain]) > 1) and not slide.issuer:
            left_out[LeftOut.NO_ISSUER] += 1
            continue
        row = _row(slide, with_issuer if is_shared else plain)
        glass = row.patient, ascii([spelling(slide.accession), spelling(slide.container_id) or slide.source])
        left_out.update([LeftOut.RESCANNED] if glass in latest else [])
        latest[glass] = row, slide
    return dict(latest.values())


def patient_names(slide: HeldSlide) -> tuple[str, str]:
    """As a manifest would have it, and as it is where two issuers share the ID. A bundle may know either."""
    plain = patient_key(slide.patient_id)
    return plain, f"{plain} from {slide.issuer}" if slide.issuer else plain


def to_learn_from(spool: Spool, rows: dict[Row, HeldSlide]) -> list[DiagnosedSlide]:
    return [
        DiagnosedSlide(row, partial(read_features, spool.path(slide.file_name or ""), slide.feature_key or ""))
        for row, slide in rows.items()
    ]


def _row(slide: HeldSlide, patient: str) -> Row:
    """A slide with a diagnosis of its own is a case by itself: it is known to show what the label says."""
    assert slide.label
    where = f"slide {slide.id}"
    case = where if slide.is_own_label else f"diagnosis {slide.diagnosis_id}"
    day = slide.received_at.astimezone().date()
    return Row(where, Path(str(slide.id)), Label(slide.label), patient, case=case, scanner=slide.scanner, day=day)


def _with_issuer(connection: Connection, spool: Spool, slide: HeldSlide) -> HeldSlide:
    if slide.issuer is not None:
        return slide
    issuers = (identity_of(connection, spool, scan).issuer for scan in find_scans(connection, scans.c.id == slide.id))
    return replace(slide, issuer=next(issuers, ""))


def _diagnosed_or_measured(connection: Connection) -> Iterator[HeldSlide]:
    held = scans.alias()
    query = (
        select(
            *scans.c["id", "source", "received_at", "container_id", "issuer", "model", "verdict", "score"],
            studies.c.accession,
            func.coalesce(func.nullif(studies.c.patient_id, ""), diagnoses.c.patient_id, "").label("patient_id"),
            select(held.c.id).where(held.c.held_against_id == scans.c.id).exists().label("is_contested"),
            *slide_diagnoses.c["label", "diagnosis_id"],
            (diagnoses.c.container_id != "").label("is_own_label"),
            func.coalesce(results.c.is_whole_slide, scans.c.is_whole_slide).label("is_whole_slide"),
            *results.c["tissue", "scanner"],
            *slide_features.c["file_name", "feature_key", "stains"],
        )
        .select_from(slide_diagnoses.join(scans).join(studies))
        .outerjoin(diagnoses, diagnoses.c.id == slide_diagnoses.c.diagnosis_id)
        .outerjoin(results, results.c.id == scans.c.result_id)
        .outerjoin(slide_features, slide_features.c.id == scans.c.id)
        .where(slide_diagnoses.c.diagnosis_id.is_not(None) | slide_features.c.id.is_not(None))
    )
    return (HeldSlide(**row) for row in connection.execute(query.execution_options(yield_per=2000)).mappings())
