"""From the scores of all fields to what is known of the whole image."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

from pipeline.decision.scoring import BLURRED, DARK, IRRELEVANT, FieldScore, clusters, damped, sigmoid
from pipeline.errors import ComputationError
from pipeline.findings import Assessment
from pipeline.model.card import Card


def assess(scores: Sequence[FieldScore], card: Card, missing: str | None = None) -> Assessment:
    """`missing` says which part of the slide never arrived."""
    _check_numbers(scores)
    tissue_mm2, unread_mm2 = sum(field.tissue_mm2 for field in scores), sum(field.unread_mm2 for field in scores)
    damage = missing or (f"{unread_mm2:.2g} mm² of the image could not be read." if unread_mm2 else None)
    assessment = Assessment(
        tissue_mm2=tissue_mm2,
        unread_mm2=unread_mm2,
        inked_mm2=sum(field.inked_mm2 for field in scores),
        damage=damage and f"{damage} Send the slide again.",
    )
    scored = [field for field in scores if field.fullness]
    if not scored:
        return replace(assessment, obstacle=None if damage else _why_nothing_was_scored(scores))
    obstacle = _too_little(scored, card, tissue_mm2) or _too_unfamiliar(scores, card, tissue_mm2)
    unjudged_mm2 = sum(field.tissue_mm2 if field.unfamiliar else field.artifact_mm2 for field in scores)
    spoiled = clusters(field for field in scores if field.artifact_mm2)
    assessment = replace(
        assessment,
        obstacle=obstacle,
        familiar=not obstacle,
        unjudged_share=unjudged_mm2 / tissue_mm2,
        largest_artifact_mm2=max((sum(field.artifact_mm2 for field in group) for group in spoiled), default=0),
    )
    return _with_anomaly(_with_malignancy(assessment, scored), scored, card)


def damped_anomaly(field: FieldScore) -> float:
    return float(damped(field.anomaly or 0, field.fullness)) if field.unfamiliar not in (BLURRED, DARK) else 0


def area_allowance(fields: Sequence[FieldScore]) -> float:
    """The expected maximum of one standard normal value per field (Blom, 1958): what chance adds to the worst."""
    count = max(1.0, sum(field.fullness for field in fields))
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def _check_numbers(scores: Sequence[FieldScore]) -> None:
    """Every comparison with NaN is false, so it would slip past each check."""
    numbers = (number for field in scores for number in vars(field).values() if isinstance(number, float))
    if not all(map(math.isfinite, numbers)):
        raise ComputationError("A score is not a number. Check the device and the model bundle.")


def _why_nothing_was_scored(scores: Sequence[FieldScore]) -> str:
    if any(field.unfamiliar for field in scores):
        return f"Tissue was found, but {IRRELEVANT}."
    if any(field.inked_mm2 for field in scores):
        return "No tissue was found beside what looks like ink, or like another stain than H&E."
    return "No tissue was found."


def _too_little(scored: Sequence[FieldScore], card: Card, tissue_mm2: float) -> str | None:
    needed = max(card.rule.min_fullness, card.rule.min_weight / card.limits.full_weight)
    is_enough = sum(field.fullness for field in scored) >= needed
    return None if is_enough else f"Too little tissue for this model: {tissue_mm2:.2g} mm²."


def _too_unfamiliar(scores: Sequence[FieldScore], card: Card, tissue_mm2: float) -> str | None:
    causes: Counter[str] = Counter()
    for field in scores:
        causes.update({field.unfamiliar: field.tissue_mm2} if field.unfamiliar else {})
    if (share := causes.total() / tissue_mm2) <= card.rule.max_unfamiliar_share:
        return None
    cause = causes.most_common(1)[0][0]
    advice = "Scan it again." if cause in (BLURRED, DARK, IRRELEVANT) else "Train a model on this lab's own images."
    return f"{share:.0%} of the tissue is unfamiliar to the model: {cause}. {advice}"


def _with_malignancy(assessment: Assessment, scored: Sequence[FieldScore]) -> Assessment:
    if scored[0].log_odds is None:
        return assessment
    worst = max(scored, key=lambda field: field.evidence)
    familiar = [field.evidence for field in scored if not field.unfamiliar]
    return replace(
        assessment,
        malignancy=float(sigmoid(worst.evidence)),
        familiar_malignancy=float(sigmoid(max(familiar))) if familiar else None,
        subtypes=worst.subtypes,
    )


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
