"""From one field's features to its scores."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pipeline.arrays import Floats, Integers
from pipeline.decision.reasons import Unfamiliarity
from pipeline.features.fields import Field
from pipeline.model.card import Card, VerdictRule
from pipeline.model.heads import Heads, Novelty, Svm
from pipeline.tissue.grid import Cell


class Patches(NamedTuple):
    """What is kept of a field's patches, to score them again together with their neighbors."""

    # Rows and columns of patches in one field.
    grid: Integers
    # Each patch's row and column on the whole image, its share of tissue, and its input to `log_odds_of`.
    places: Integers
    shares: Floats
    inputs: Floats
    # The log-odds of the window around each patch.
    evidence: Floats


@dataclass(frozen=True)
class FieldScore:
    cell: Cell
    # Of the tissue that passed the relevance filter.
    tissue_mm2: float
    unread_mm2: float
    is_filtered_out: bool = False
    fullness: float = 0
    # Of the field by itself.
    log_odds: float | None = None
    # The log-odds that count for the verdict: those of its worst window.
    evidence: float = 0
    subtype_scores: dict[str, float] | None = None
    anomaly: float | None = None
    hlac: float | None = None
    unfamiliar: Unfamiliarity | None = None
    patch_votes: tuple[bool, ...] = ()
    patches: Patches | None = None


def damped(scores: Floats | float, fullness: Floats | float) -> Floats:
    """Little tissue gives noisy scores, so it raises less of an alarm."""
    return np.where(np.asarray(scores) > 0, scores * np.sqrt(np.minimum(fullness, 1)), scores)


def patch_inputs(field: Field, classifier: Svm, aggregation: str) -> Floats:
    """One row for each patch. Any group of patches is scored from the mean of its rows."""
    if aggregation == "pool":
        # A classifier that was fitted without the context has fewer inputs.
        return classifier.project(field.with_context().features[:, : len(classifier.mean)])
    decisions = classifier.decide(field.features)
    return expit(decisions) if aggregation == "sum" else np.heaviside(decisions, 0.5)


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


def score_field(field: Field, card: Card, heads: Heads, *, is_still: bool = False) -> FieldScore:
    limits, weight = card.limits, float(field.weights.sum())
    spoiled = Unfamiliarity.SPOILED if field.spoiled_share > 0.5 else None
    if not weight:
        # A sliver at a tissue's edge fills no patch. That is not the filter's doing.
        is_filtered_out = field.unfiltered_weight >= 0.5
        return FieldScore(field.cell, 0, field.unread_mm2, is_filtered_out, unfamiliar=spoiled)
    anomaly, hlac = _anomaly(field, card, heads, is_still=is_still)
    grid = np.array(field.patch_grid)
    unscored = np.full((len(field.weights), 1), np.nan)
    score = FieldScore(
        cell=field.cell,
        tissue_mm2=field.tissue_mm2 * weight / field.unfiltered_weight,
        unread_mm2=field.unread_mm2,
        fullness=min(1.0, weight / limits.full_weight),
        anomaly=anomaly,
        hlac=hlac,
        unfamiliar=spoiled or _unfamiliarity(field, card, heads, is_still=is_still),
    )
    patches = Patches(grid, field.cell * grid + field.places, field.weights, unscored, unscored[:, 0])
    if (classifier := heads.classifier_for(is_still=is_still)) is None:
        return replace(score, patches=patches)
    aggregation = card.recipe.aggregation
    inputs = patch_inputs(field, classifier, aggregation)
    log_odds = field_log_odds(field, inputs, classifier, aggregation)
    evidence = float(damped(log_odds, score.fullness))
    subtype_scores = heads.subtypes.decide(field.pooled()[None])[0].tolist() if heads.subtypes else []
    return replace(
        score,
        log_odds=log_odds,
        evidence=evidence,
        subtype_scores=dict(zip(card.subtypes, subtype_scores, strict=True)),
        patch_votes=() if aggregation == "pool" else tuple((inputs[:, 0] > 0.5).tolist()),
        patches=patches._replace(inputs=inputs, evidence=np.full(len(inputs), evidence)),
    )


def _anomaly(field: Field, card: Card, heads: Heads, *, is_still: bool) -> tuple[float | None, float | None]:
    """The anomaly score, and HLAC's own."""
    by_features, by_hlac, spread = heads.unlike_normal, heads.unlike_normal_hlac, card.limits.anomaly_spread
    if card.limits.slide_anomaly_spread and not is_still:
        by_features, by_hlac = heads.unlike_harmless_slides, heads.unlike_harmless_slides_hlac
        spread = card.limits.slide_anomaly_spread
    hlac = by_hlac.score(field.hlac, field.coverage) if by_hlac else None
    if by_features is None or hlac is None:
        return hlac, hlac
    # HLAC sees the whole field, with its artifacts and what the filter dropped.
    is_clean = not (field.spoiled_share or len(field.dropped_places))
    blend = blend_anomaly(by_features.score(field.pooled(), field.coverage), hlac if is_clean else 0, card.rule)
    return blend / spread, hlac


def _unfamiliarity(field: Field, card: Card, heads: Heads, *, is_still: bool) -> Unfamiliarity | None:
    def is_unlike(vector: Floats, training: Novelty | None, validation: Novelty | None) -> bool:
        # Validation on slides says nothing about the thresholds for stills.
        known = [one for one in (training, None if is_still else validation) if one]
        return bool(known) and all(one.score(vector, field.coverage) > card.limits.unfamiliar_from for one in known)

    if is_unlike(field.pooled(), heads.unlike_training, heads.unlike_validation):
        return Unfamiliarity.TEXTURE
    if is_unlike(field.palette, heads.unlike_colors, heads.unlike_validation_colors):
        return Unfamiliarity.COLORS
    if is_still and heads.other_organ and heads.other_organ.decide(field.pooled()[None]).item() > 0:
        return Unfamiliarity.ORGAN
    return None
