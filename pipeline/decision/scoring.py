"""From one field's features to its scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipeline.arrays import Floats, Integers
from pipeline.features.fields import Field
from pipeline.model.card import Card, Label, VerdictRule
from pipeline.model.heads import Heads, Svm
from pipeline.tissue.grid import Cell, around

BLURRED, DARK = "it is blurred", "it is folded or far darker than the training images"
UNLIKE_COLORS = "its colors differ from the training images (another stain, scanner or lab)"
UNLIKE_TEXTURE = "its structure differs from the training images (another organ, scale or lab)"
IRRELEVANT = "the relevance filter took it for glass, as it does with badly blurred tissue"


class Patches(NamedTuple):
    """What is kept of a field's patches, to score them again together with their neighbors."""

    # Rows and columns of patches in one field.
    grid: Integers
    # Each patch's row and column on the whole image, its share of tissue, and its input to `log_odds_of`.
    places: Integers
    shares: Floats
    inputs: Floats


@dataclass(frozen=True)
class FieldScore:
    cell: Cell
    tissue_mm2: float
    unread_mm2: float
    # Tissue under blur or a fold, or dropped by the filter.
    artifact_mm2: float = 0
    fullness: float = 0
    inked_mm2: float = 0
    # Of the field by itself.
    log_odds: float | None = None
    # The log-odds that count for the verdict, and where in the field they peak, as shares of its height and width.
    evidence: float = 0
    peak: tuple[float, float] = (0.5, 0.5)
    # The most likely one if the tissue is harmless, and if it is malignant.
    subtypes: tuple[str | None, str | None] = (None, None)
    anomaly: float | None = None
    hlac: float | None = None
    unfamiliar: str | None = None
    patch_votes: tuple[bool, ...] = ()
    patches: Patches | None = None


def clusters(fields: Iterable[FieldScore]) -> list[list[FieldScore]]:
    """Groups of fields that touch."""
    left, found = {field.cell: field for field in fields}, []
    while left:
        cluster = [left.pop(next(iter(left)))]
        for field in cluster:
            cluster += [left.pop(cell) for cell in around(field.cell) if cell in left]
        found.append(cluster)
    return found


def sigmoid(log_odds: Floats | float) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(np.asarray(log_odds) / 2))


def damped(scores: Floats | float, fullness: Floats | float) -> Floats:
    """Little tissue gives noisy scores, so it raises less of an alarm."""
    return np.where(np.asarray(scores) > 0, scores * np.sqrt(np.minimum(fullness, 1)), scores)


def patch_inputs(field: Field, classifier: Svm, aggregation: str) -> Floats:
    """One row for each patch. Any group of patches is scored from the mean of its rows."""
    if aggregation == "pool":
        # A classifier that was fitted without the context has fewer inputs.
        return classifier.project(field.with_context().features[:, : len(classifier.mean)])
    decisions = classifier.decide(field.features)
    return sigmoid(decisions) if aggregation == "sum" else np.heaviside(decisions, 0.5)


def log_odds_of(mean_inputs: Floats, classifier: Svm, aggregation: str) -> Floats:
    if aggregation == "pool":
        return classifier.decide_projected(mean_inputs)[:, 0]
    shares = mean_inputs[:, 0].clip(1e-3, 1 - 1e-3)
    return np.asarray(np.log(shares / (1 - shares)))


def field_log_odds(field: Field, inputs: Floats, classifier: Svm, aggregation: str) -> float:
    """The paper's rules count each patch the same."""
    mean_input = np.average(inputs, axis=0, weights=field.weights if aggregation == "pool" else None)
    return float(log_odds_of(mean_input[None], classifier, aggregation)[0])


def blend_anomaly(feature_score: float, hlac_score: float, rule: VerdictRule) -> float:
    return feature_score + rule.hlac_share * hlac_score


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
        anomaly = blend_anomaly(heads.unlike_normal.score(pooled, coverage), 0 if artifact_share else hlac, card.rule)
        anomaly /= limits.anomaly_spread
    score = FieldScore(
        *areas,
        artifact_mm2=artifact_share * field.tissue_mm2,
        fullness=min(1.0, float(classified.weights.sum()) / limits.full_weight),
        anomaly=anomaly,
        hlac=hlac,
        unfamiliar=unfamiliar,
    )
    return _with_malignancy(score, classified, card, heads)


def _with_malignancy(score: FieldScore, field: Field, card: Card, heads: Heads) -> FieldScore:
    if heads.classifier is None:
        return score
    aggregation, grid = card.recipe.aggregation, np.array(field.patch_grid)
    inputs = patch_inputs(field, heads.classifier, aggregation)
    log_odds = field_log_odds(field, inputs, heads.classifier, aggregation)
    return replace(
        score,
        log_odds=log_odds,
        evidence=float(damped(log_odds, score.fullness)),
        subtypes=_subtypes(field, card, heads.subtypes) if heads.subtypes else score.subtypes,
        patch_votes=() if aggregation == "pool" else tuple((inputs[:, 0] > 0.5).tolist()),
        patches=Patches(grid, field.cell * grid + field.places, field.weights, inputs),
    )


def _subtypes(field: Field, card: Card, subtypes: Svm) -> tuple[str, str]:
    decisions = dict(zip(card.subtypes, subtypes.decide(field.pooled()[None])[0], strict=True))

    def likeliest(is_malignant: bool) -> str:
        return max(
            decisions, key=lambda name: ((card.subtypes[name] == Label.MALIGNANT) == is_malignant, decisions[name])
        )

    return likeliest(False), likeliest(True)
