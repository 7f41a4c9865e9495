"""From the scores of all fields, and the scan's flaws, to what is known of the whole image."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

from scipy.special import expit

from pipeline.decision.reasons import Reason, Unfamiliarity
from pipeline.decision.scoring import FieldScore, damped
from pipeline.errors import ComputationError
from pipeline.findings import Assessment, Flaws
from pipeline.model.card import Card, Label
from pipeline.model.names import is_h_and_e


def assess(scores: Sequence[FieldScore], card: Card, flaws: Flaws) -> Assessment:
    _check_numbers([*scores, flaws])
    if is_other_stain(card, flaws.looks_like_he):
        return replace(assess_flaws(flaws), obstacle=Reason.NOT_H_AND_E.sentence())
    assessment = assess_flaws(flaws, sum(field.unread_mm2 for field in scores))
    # The survey misses tissue where its own level is corrupt.
    tissue_mm2 = max(flaws.tissue_mm2, sum(field.tissue_mm2 for field in scores))
    scored = [field for field in scores if field.fullness]
    if not scored:
        return replace(assessment, obstacle=None if assessment.damage else _why_nothing_was_scored(scores, flaws))
    obstacle = _too_little(scored, card, tissue_mm2) or _too_unfamiliar(scored, card)
    unfamiliar_mm2 = sum(field.tissue_mm2 for field in scored if field.unfamiliar not in (None, Unfamiliarity.SPOILED))
    assessment = replace(
        assessment,
        tissue_mm2=tissue_mm2,
        obstacle=obstacle,
        familiar=not obstacle,
        unjudged_share=min((unfamiliar_mm2 + flaws.artifact_mm2) / tissue_mm2, 1),
    )
    return _with_anomaly(_with_malignancy(assessment, scored, card), scored, card)


def assess_flaws(flaws: Flaws, unread_mm2: float | None = None) -> Assessment:
    """What is known without a model."""
    unread = Reason.UNREAD.sentence(area_mm2=unread_mm2) if unread_mm2 else None
    return Assessment(
        tissue_mm2=flaws.tissue_mm2,
        unread_mm2=unread_mm2,
        inked_mm2=flaws.inked_mm2,
        damage=Reason.MISSING.sentence(missing=flaws.missing) if flaws.missing else unread,
        needs_rescan=flaws.needs_rescan,
        is_focus_unknown=flaws.is_focus_unknown,
        largest_artifact_mm2=flaws.largest_artifact_mm2,
    )


def is_other_stain(card: Card, looks_like_he: bool | None) -> bool:
    return looks_like_he is False and card.stain is not None and is_h_and_e(card.stain)


def damped_anomaly(field: FieldScore) -> float:
    return 0 if field.unfamiliar == Unfamiliarity.SPOILED else float(damped(field.anomaly or 0, field.fullness))


def area_allowance(fields: Sequence[FieldScore]) -> float:
    """The expected maximum of one standard normal value per field (Blom, 1958): what chance adds to the worst."""
    count = max(1.0, sum(field.fullness for field in fields))
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def _check_numbers(measured: Sequence[FieldScore | Flaws]) -> None:
    """Every comparison with NaN is false, so it would slip past each check."""
    numbers = (number for one in measured for number in vars(one).values() if isinstance(number, float))
    if not all(map(math.isfinite, numbers)):
        raise ComputationError("A score is not a number. Check the device and the model bundle.")


def _why_nothing_was_scored(scores: Sequence[FieldScore], flaws: Flaws) -> str:
    if any(field.unfamiliar == Unfamiliarity.SPOILED for field in scores):
        return Reason.ALL_SPOILED.sentence()
    if any(field.is_filtered_out for field in scores):
        return Reason.ALL_FILTERED.sentence()
    return (Reason.ONLY_INK if flaws.inked_mm2 else Reason.NO_TISSUE).sentence()


def _too_little(scored: Sequence[FieldScore], card: Card, tissue_mm2: float) -> str | None:
    needed = max(card.rule.min_fullness, card.rule.min_weight / card.limits.full_weight)
    is_enough = sum(field.fullness for field in scored) >= needed
    return None if is_enough else Reason.TOO_LITTLE_TISSUE.sentence(area_mm2=tissue_mm2)


def _too_unfamiliar(scored: Sequence[FieldScore], card: Card) -> str | None:
    areas_mm2: Counter[Unfamiliarity] = Counter()
    for field in scored:
        areas_mm2.update({field.unfamiliar: field.tissue_mm2} if field.unfamiliar else {})
    share = areas_mm2.total() / sum(field.tissue_mm2 for field in scored)
    if share <= card.rule.max_unfamiliar_share:
        return None
    cause = areas_mm2.most_common(1)[0][0]
    reason = Reason.MOSTLY_SPOILED if cause == Unfamiliarity.SPOILED else Reason.UNFAMILIAR
    return reason.sentence(share=share, cause=cause.value)


def _with_malignancy(assessment: Assessment, scored: Sequence[FieldScore], card: Card) -> Assessment:
    if scored[0].log_odds is None:
        return assessment
    worst = max(scored, key=lambda field: field.evidence)
    familiar = [field for field in scored if not field.unfamiliar]
    suspicious = [field for field in familiar if field.evidence > 0] or [worst]
    return replace(
        assessment,
        malignancy=float(expit(worst.evidence)),
        familiar_malignancy=float(expit(max(field.evidence for field in familiar))) if familiar else None,
        subtypes=(_likeliest([worst], card, is_malignant=False), _likeliest(suspicious, card, is_malignant=True)),
    )


def _likeliest(fields: Sequence[FieldScore], card: Card, *, is_malignant: bool) -> str | None:
    """A field counts by its suspicious tissue, so one that only borders on a tumor counts little."""
    totals: Counter[str] = Counter()
    for field in fields:
        weight = field.fullness * float(expit(field.log_odds))
        totals.update({name: weight * score for name, score in (field.subtype_scores or {}).items()})
    names = [name for name in totals if (card.subtypes[name] == Label.MALIGNANT) == is_malignant]
    return max(names, key=totals.__getitem__, default=None)


def _with_anomaly(assessment: Assessment, scored: Sequence[FieldScore], card: Card) -> Assessment:
    if scored[0].anomaly is None:
        return assessment
    allowance = area_allowance(scored)
    anomaly_score = max(map(damped_anomaly, scored)) - allowance
    return replace(
        assessment,
        anomaly_score=anomaly_score,
        hlac_score=max(float(damped(field.hlac or 0, field.fullness)) for field in scored) - allowance,
        anomalous=anomaly_score > card.recipe.hlac.sigmas,
    )
