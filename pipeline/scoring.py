"""From one field's features to its scores."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Floats
from pipeline.card import Card, Label
from pipeline.fields import Field
from pipeline.heads import Heads, Svm
from pipeline.layout import Cell

# HLAC's weight beside the encoder's features in the anomaly score.
HLAC_SHARE = 0.33

BLURRED, DARK = "it is blurred", "it is folded or far darker than the training images"
UNLIKE_COLORS = "its colors differ from the training images (another stain, scanner or lab)"
UNLIKE_TEXTURE = "its structure differs from the training images (another organ, scale or lab)"
IRRELEVANT = "the relevance filter took it for glass, as it does with badly blurred tissue"


@dataclass(frozen=True)
class FieldScore:
    cell: Cell
    tissue_mm2: float
    unread_mm2: float
    # Tissue under blur or a fold, or dropped by the filter.
    artifact_mm2: float = 0
    fullness: float = 0
    log_odds: float | None = None
    subtype: str | None = None
    anomaly: float | None = None
    hlac: float | None = None
    unfamiliar: str | None = None
    patch_votes: tuple[bool, ...] = ()


def sigmoid(log_odds: Floats | float) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(np.asarray(log_odds) / 2))


def field_log_odds(field: Field, classifier: Svm, aggregation: str) -> tuple[float, tuple[bool, ...]]:
    """Also returns the patches' own votes, which pooling does not have."""
    if aggregation == "pool":
        # A classifier that was fitted without the context has fewer inputs.
        return float(classifier.decide(field.pooled_with_context()[None, : len(classifier.mean)])[0, 0]), ()
    patches = classifier.decide(field.features)[:, 0]
    share = float(np.clip(np.mean(sigmoid(patches) if aggregation == "sum" else patches > 0), 1e-3, 1 - 1e-3))
    return float(np.log(share / (1 - share))), tuple((patches > 0).tolist())


def blend_anomaly(feature_score: float, hlac_score: float) -> float:
    return feature_score + HLAC_SHARE * hlac_score


def score_field(field: Field, card: Card, heads: Heads) -> FieldScore:
    limits, areas = card.limits, (field.cell, field.tissue_mm2, field.unread_mm2)
    if not len(field.weights):
        # A sliver at a tissue's edge fills no patch. That is not the filter's doing.
        is_sliver = field.unfiltered_weight < 0.5
        return FieldScore(*areas) if is_sliver else FieldScore(*areas, field.tissue_mm2, unfamiliar=IRRELEVANT)
    blurred, dark = field.sharpness < limits.min_sharpness, field.brightness < limits.min_brightness
    # The filter takes badly blurred tissue for glass, and what it drops has not been looked at either.
    artifact_share = round(1 - float(field.weights[~(blurred | dark)].sum()) / field.unfiltered_weight, 6)
    # Dense tumor is dark too, so dark patches are still classified. Blurred ones only if nothing else is left.
    classified = field if blurred.all() else field.only(~blurred)
    clean = classified if (blurred | dark).all() else field.only(~(blurred | dark))
    pooled, coverage = clean.pooled(), clean.coverage

    unfamiliar = None
    if artifact_share > 0.5:
        unfamiliar = DARK if dark.sum() > blurred.sum() else BLURRED if blurred.any() else IRRELEVANT
    elif heads.unlike_training and heads.unlike_training.score(pooled, coverage) > limits.unfamiliar_from:
        unfamiliar = UNLIKE_TEXTURE
    elif heads.unlike_colors and heads.unlike_colors.score(field.palette, coverage) > limits.unfamiliar_from:
        unfamiliar = UNLIKE_COLORS

    anomaly = hlac = heads.unlike_normal_hlac.score(field.hlac, coverage) if heads.unlike_normal_hlac else None
    if heads.unlike_normal and hlac is not None:
        # HLAC sees the whole field, artifacts included.
        anomaly = blend_anomaly(heads.unlike_normal.score(pooled, coverage), 0 if artifact_share else hlac)
        anomaly /= limits.anomaly_spread
    log_odds, votes = (
        field_log_odds(classified, heads.classifier, card.recipe.aggregation) if heads.classifier else (None, ())
    )
    return FieldScore(
        *areas,
        artifact_mm2=artifact_share * field.tissue_mm2,
        fullness=min(1.0, float(classified.weights.sum()) / limits.full_weight),
        log_odds=log_odds,
        subtype=_subtype(classified, card, heads.subtypes, log_odds)
        if heads.subtypes and log_odds is not None
        else None,
        anomaly=anomaly,
        hlac=hlac,
        unfamiliar=unfamiliar,
        patch_votes=votes,
    )


def _subtype(field: Field, card: Card, subtypes: Svm, log_odds: float) -> str:
    """Among the subtypes that agree with the malignancy score."""
    agrees = [(label == Label.MALIGNANT) == (log_odds >= 0) for label in card.subtypes.values()]
    ranked = zip(agrees, subtypes.decide(field.pooled()[None])[0], card.subtypes, strict=True)
    return max(ranked)[2]
