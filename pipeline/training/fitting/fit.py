"""Fits every part of a model to measured examples. Each threshold comes from patients left out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from pipeline.arrays import Floats, Integers, Mask
from pipeline.decision.scoring import blend_anomaly, field_log_odds, patch_inputs
from pipeline.features.fields import Field
from pipeline.model.card import PREPROCESSING_VERSION, Card, Description, FieldThresholds, Label, Recipe, VerdictRule
from pipeline.model.heads import Heads, Svm
from pipeline.training.data.examples import Example
from pipeline.training.data.manifest import Row
from pipeline.training.fitting.novelty import ellipsoid, fit_novelty, subspace
from pipeline.training.fitting.svm import Problem, balanced_weights, calibrated, patient_folds, platt_scaling

TARGET_PRECISION = 0.95
# However the data falls, a verdict needs the first confidence, and always has it from the second on.
CONFIDENCE_RANGE = (0.76, 0.9)
# Colors and HLAC can stand for the staining batch, so the classifier gets them only for a clear gain in AUC.
MIN_CONTEXT_GAIN = 0.02
# A model that is weak even on its own lab's patients needs the most confidence, and stays close to its data.
UNFAMILIAR_SIGMAS, WARY_SIGMAS, WEAK_BELOW_AUC = 2.2, 1.0, 0.85
TAIL_POWER = 0.2
RULE = VerdictRule()
FITTED_ON_BENIGN = "The training data has no normal tissue, so the anomaly check was fitted on benign images."


@dataclass(frozen=True)
class Samples:
    """Every view of every field, with its row."""

    fields: list[Field]
    rows: list[Row]

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        pairs = [
            (field, example.row)
            for example in examples
            for view in example.views
            for field in view
            if len(field.weights)
        ]
        return cls([field for field, _ in pairs], [row for _, row in pairs])

    def where(self, kept: Mask) -> Self:
        indices = np.flatnonzero(kept)
        return type(self)([self.fields[i] for i in indices], [self.rows[i] for i in indices])

    def labeled(self, label: Label) -> Mask:
        return np.array([row.label == label for row in self.rows])

    @property
    def patients(self) -> Integers:
        return np.unique([row.patient for row in self.rows], return_inverse=True)[1]


def fit_model(
    examples: Sequence[Example], recipe: Recipe, description: Description, relevance: Svm | None
) -> tuple[Card, Heads]:
    samples = Samples.of(examples)
    is_malignant = samples.labeled(Label.MALIGNANT)
    if not is_malignant.any():
        return complete_model(examples, recipe, description, Heads(relevance=relevance), None)
    classifier, log_odds = _fit_classifier(samples, recipe)
    subtypes, subtype_svm = fit_subtypes(samples, recipe)
    heads = Heads(relevance=relevance, classifier=classifier, subtypes=subtype_svm)
    card, heads = complete_model(examples, recipe, description, heads, (log_odds, is_malignant))
    return card.model_copy(update={"subtypes": subtypes}), heads


def complete_model(
    examples: Sequence[Example],
    recipe: Recipe,
    description: Description,
    heads: Heads,
    held_out: tuple[Floats, Mask] | None,
) -> tuple[Card, Heads]:
    """Adds the checks and the card to the classifiers. `held_out` has out-of-fold log-odds, and which are malignant."""
    samples = Samples.of(examples)
    colors, _ = fit_novelty(samples.fields, samples.patients, lambda field: field.palette, ellipsoid(0.02, TAIL_POWER))
    heads, confidence, is_weak = replace(heads, unlike_colors=colors), 1.0, False
    if held_out:
        log_odds, is_malignant = held_out
        is_weak = roc_auc_score(is_malignant, log_odds) < WEAK_BELOW_AUC
        confidence = CONFIDENCE_RANGE[1] if is_weak else confidence_needed(log_odds, is_malignant)
        texture, _ = fit_novelty(samples.fields, samples.patients, Field.pooled, ellipsoid(1, TAIL_POWER))
        heads = replace(heads, unlike_training=texture)

    has_normal = len({row.patient for row in samples.rows if row.label == Label.NORMAL}) > 1
    # An anomaly rules out `benign`, and beside one lab's normal tissue, another lab's benign lesion is always one.
    is_reference = (
        samples.labeled(Label.NORMAL) if has_normal and not recipe.travel else ~samples.labeled(Label.MALIGNANT)
    )
    heads, anomaly_spread = fit_anomaly(heads, samples.where(is_reference), recipe)
    limits = FieldThresholds(
        benign_below=round(1 - confidence, 2),
        malignant_from=confidence,
        unfamiliar_from=WARY_SIGMAS if is_weak else UNFAMILIAR_SIGMAS,
        full_weight=0.8 * float(np.median([field.weights.sum() for field in samples.fields])),
        anomaly_spread=anomaly_spread,
    )
    rows = [example.row for example in examples]
    card = Card(
        **description.model_dump() | {"caveats": description.caveats + (() if has_normal else (FITTED_ON_BENIGN,))},
        recipe=recipe,
        preprocessing_version=PREPROCESSING_VERSION,
        limits=limits,
        rule=RULE,
        images=dict(sorted(Counter(row.label for row in rows).items())),
        patients=dict(sorted(Counter(label for label, _ in {(row.label, row.patient) for row in rows}).items())),
    )
    return card, heads


def _fit_classifier(samples: Samples, recipe: Recipe) -> tuple[Svm, Floats]:
    """Also returns each field's log-odds under the fold that left its patient out."""
    is_malignant, patients = samples.labeled(Label.MALIGNANT), samples.patients
    vectors = [field.pooled()[None] if recipe.aggregation == "pool" else field.features for field in samples.fields]
    owners = np.repeat(np.arange(len(vectors)), [len(own) for own in vectors])
    weights = balanced_weights(patients[owners], is_malignant[owners])
    problem = Problem(np.concatenate(vectors), is_malignant[owners, None], weights, recipe.pca)
    field_folds = patient_folds(patients, is_malignant)
    folds = [
        (np.flatnonzero(np.isin(owners, train)), np.flatnonzero(np.isin(owners, test))) for train, test in field_folds
    ]
    best = problem.search(folds)
    if recipe.aggregation == "pool":
        wider = replace(problem, features=np.stack([field.with_context().pooled() for field in samples.fields]))
        if (best_of_wider := wider.search(folds)).auc > best.auc + MIN_CONTEXT_GAIN:
            problem, best = wider, best_of_wider
    fold_svms, decisions = [problem.part(train).fit(best) for train, _ in folds], np.zeros(len(owners))
    for svm, (_, test) in zip(fold_svms, folds, strict=True):
        decisions[test] = svm.decide(problem.features[test])[:, 0]
    scaling, log_odds = platt_scaling(decisions, is_malignant[owners], weights), np.zeros(len(vectors))
    if best.auc < auc_by_luck(*(len(set(patients[side])) for side in (is_malignant, ~is_malignant))):
        scaling = (0.0, 0.0)
    for svm, (_, left_out) in zip(fold_svms, field_folds, strict=True):
        scoring = (calibrated(svm, *scaling), recipe.aggregation)
        fields = (samples.fields[index] for index in left_out)
        log_odds[left_out] = [field_log_odds(field, patch_inputs(field, *scoring), *scoring) for field in fields]
    return calibrated(problem.fit(best), *scaling), log_odds


def auc_by_luck(one_side: int, other_side: int) -> float:
    """What a search could reach with meaningless labels and so many patients. Below it, scores stay at one half."""
    standard_error = math.sqrt((one_side + other_side + 1) / (12 * one_side * other_side))
    return min(0.5 + 2.3 * standard_error, 0.95)


def confidence_needed(log_odds: Floats, is_malignant: Mask) -> float:
    """The lowest confidence, either way, from which on verdicts reach the target precision."""
    scores, is_right = expit(np.abs(log_odds)), (log_odds > 0) == is_malignant
    # One standard error, or a single mistake more would move the threshold far.
    tolerance = (TARGET_PRECISION * (1 - TARGET_PRECISION) / max(len(log_odds) / 2, 100)) ** 0.5
    for threshold in np.arange(*CONFIDENCE_RANGE, 0.01):
        given = scores >= threshold
        if given.any() and is_right[given].mean() >= TARGET_PRECISION - tolerance:
            return round(float(threshold), 2)
    return CONFIDENCE_RANGE[1]


def fit_subtypes(samples: Samples, recipe: Recipe) -> tuple[dict[str, Label], Svm | None]:
    named = samples.where(np.array([row.subtype is not None for row in samples.rows]))
    subtypes = dict(sorted({str(row.subtype): row.label for row in named.rows}.items()))
    if len(subtypes) < 2 or len(set(named.patients)) < 2:
        return {}, None
    classes = np.array([list(subtypes).index(str(row.subtype)) for row in named.rows])
    features = np.stack([field.pooled() for field in named.fields])
    problem = Problem(
        features, classes[:, None] == np.arange(len(subtypes)), balanced_weights(named.patients, classes), recipe.pca
    )
    return subtypes, problem.fit(problem.search(patient_folds(named.patients, classes.tolist())))


def fit_anomaly(heads: Heads, normal: Samples, recipe: Recipe) -> tuple[Heads, float]:
    shape = subspace(recipe.hlac.contribution, TAIL_POWER if recipe.feature_anomaly else 1)
    by_hlac, hlac_scores = fit_novelty(normal.fields, normal.patients, lambda field: field.hlac, shape)
    if not recipe.feature_anomaly:
        return replace(heads, unlike_normal_hlac=by_hlac), 1
    by_features, scores = fit_novelty(normal.fields, normal.patients, Field.pooled, ellipsoid(1, TAIL_POWER))
    spread = float(np.std([blend_anomaly(own, hlac, RULE) for own, hlac in zip(scores, hlac_scores, strict=True)]))
    return replace(heads, unlike_normal_hlac=by_hlac, unlike_normal=by_features), max(spread, 1e-6)
