"""From one field's features to its scores."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Floats
from pipeline.card import Card, Label
from pipeline.fields import Field
from pipeline.heads import Heads, Svm
from pipeline.layout import Cell

# A field is unfamiliar past this many standard deviations of other patients' fields.
UNFAMILIAR_TEXTURE_SIGMAS = 1.8
UNFAMILIAR_COLOR_SIGMAS = 2.2
# HLAC's weight beside the encoder's features in the anomaly score.
HLAC_SHARE = 0.33

BLURRED, DARK = "it is blurred", "it is folded or far darker than the training images"
UNLIKE_COLORS = "its colors differ from the training images (another stain, scanner or lab)"
UNLIKE_TEXTURE = "its structure differs from the training images (another organ, scale or lab)"
IRRELEVANT = "the relevance filter kept none of it"


@dataclass(frozen=True)
class FieldScore:
    cell: Cell
    tissue_mm2: float
    unread_mm2: float
    # Tissue under blur or a fold.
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
        return float(classifier.decide(field.pooled()[None])[0, 0]), ()
    patches = classifier.decide(field.features)[:, 0]
    share = float(np.clip(np.mean(sigmoid(patches) if aggregation == "sum" else patches > 0), 1e-3, 1 - 1e-3))
    return float(np.log(share / (1 - share))), tuple((patches > 0).tolist())


def blend_anomaly(feature_score: float, hlac_score: float) -> float:
    return feature_score + HLAC_SHARE * hlac_score


def score_field(field: Field, card: Card, heads: Heads) -> FieldScore:
    limits, areas = card.limits, (field.cell, field.tissue_mm2, field.unread_mm2)
    if not len(field.weights):
        # Slivers at a tissue's edge fill no patch. They are not the filter's doing.
        return FieldScore(*areas, unfamiliar=IRRELEVANT if field.tissue_mm2 > card.recipe.patch_mm2 / 2 else None)
    blurred, dark = field.sharpness < limits.min_sharpness, field.brightness < limits.min_brightness
    artifact_share = float(field.weights[blurred | dark].sum() / field.weights.sum())
    # Dense tumor is dark too, so dark patches are still classified. Blurred ones only if nothing else is left.
    classified = field if blurred.all() else field.only(~blurred)
    clean = classified if (blurred | dark).all() else field.only(~(blurred | dark))
    pooled, weight = clean.pooled(), float(clean.weights.sum())

    unfamiliar = None
    if artifact_share > 0.5:
        unfamiliar = BLURRED if blurred.sum() >= dark.sum() else DARK
    elif heads.unlike_training and heads.unlike_training.score(pooled, weight) > UNFAMILIAR_TEXTURE_SIGMAS:
        unfamiliar = UNLIKE_TEXTURE
    elif heads.unlike_colors and heads.unlike_colors.score(field.colors, weight) > UNFAMILIAR_COLOR_SIGMAS:
        unfamiliar = UNLIKE_COLORS

    anomaly = hlac = heads.unlike_normal_hlac.score(field.hlac, weight) if heads.unlike_normal_hlac else None
    if heads.unlike_normal and hlac is not None:
        # HLAC sees the whole field, artifacts included.
        anomaly = blend_anomaly(heads.unlike_normal.score(pooled, weight), 0 if artifact_share else hlac)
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
