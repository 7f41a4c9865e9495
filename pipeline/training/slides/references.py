"""Fits what is familiar and what is anomalous to a lab's own slides, so that its ordinary slides pass both checks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.arrays import Integers
from pipeline.decision.scoring import score_field
from pipeline.features.fields import Field
from pipeline.model.card import Card, Label
from pipeline.model.heads import Heads, Svm
from pipeline.training.data.examples import Example
from pipeline.training.fitting.fit import TAIL_POWER, UNFAMILIAR_SIGMAS, Samples, fit_anomaly
from pipeline.training.fitting.novelty import ellipsoid, fit_novelty
from pipeline.training.measuring.metrics import Trial, grouped
from pipeline.training.seed import SEED

MAX_FIELDS, FIELDS_PER_SLIDE = 2500, (2, 24)
FAMILIAR_SHARE, SIGMA_RANGE = 0.99, (UNFAMILIAR_SIGMAS, 3.5)
# What is rare in the sample would count as unfamiliar.
TUMOR_REPEATS = 4
# Of harmless patients.
UNREMARKABLE_SHARE = 0.95


def sample_fields(fields: Sequence[Field], slide_count: int) -> list[Field]:
    """A few, by their share of the tissue."""
    weights, count = np.array([field.weights.sum() for field in fields]), min(len(fields), _per_slide(slide_count))
    random = np.random.default_rng([SEED, len(fields)])
    return _copies(fields, random.choice(len(fields), count, replace=False, p=weights / weights.sum()))


def tumor_fields(fields: Sequence[Field], slide_count: int, card: Card, classifier: Svm) -> list[Field]:
    """The most suspicious of a malignant slide. A sample would miss a small tumor, which would then be unfamiliar."""
    evidence = [score_field(field, card, Heads(classifier=classifier)).evidence for field in fields]
    worst = np.argsort(evidence)[-math.ceil(_per_slide(slide_count) / TUMOR_REPEATS) :]
    return _copies(fields, worst[np.take(evidence, worst) > 0]) * TUMOR_REPEATS


def with_familiarity(examples: Sequence[Example], card: Card, heads: Heads, *, widen: bool = False) -> Heads:
    """With `widen`, what the model knew stays familiar."""
    samples = _thinned(Samples.of(examples))
    fields, patients = samples.fields, samples.patients
    colors, by_colors = fit_novelty(fields, patients, lambda field: field.palette, ellipsoid(0.02, TAIL_POWER))
    texture, by_texture = fit_novelty(fields, patients, Field.pooled, ellipsoid(1, TAIL_POWER))
    sigmas = np.quantile(np.maximum(by_colors, by_texture), FAMILIAR_SHARE).clip(*SIGMA_RANGE)
    # In the unit of the card's limit.
    colors, texture = (
        replace(one, spread=one.spread * sigmas / card.limits.unfamiliar_from) for one in (colors, texture)
    )
    if widen:
        return replace(heads, unlike_validation_colors=colors, unlike_validation=texture)
    return replace(heads, unlike_colors=colors, unlike_training=texture)


def with_anomaly(examples: Sequence[Example], card: Card, heads: Heads) -> tuple[Card, Heads]:
    """Benign tissue counts as ordinary: a lab's harmless slides are full of it."""
    harmless = Samples.of([example for example in examples if example.row.label != Label.MALIGNANT])
    heads, spread = fit_anomaly(heads, _thinned(harmless), card.recipe)
    return card.model_copy(update={"limits": card.limits.model_copy(update={"anomaly_spread": spread})}), heads


def with_slide_anomaly(examples: Sequence[Example], card: Card, heads: Heads) -> tuple[Card, Heads]:
    """Still images keep the check that their thresholds were set with."""
    fitted_card, fitted = with_anomaly(examples, card, heads)
    limits = card.limits.model_copy(update={"slide_anomaly_spread": fitted_card.limits.anomaly_spread})
    own = replace(
        heads, unlike_harmless_slides=fitted.unlike_normal, unlike_harmless_slides_hlac=fitted.unlike_normal_hlac
    )
    return card.model_copy(update={"limits": limits}), own


def allow_usual_anomalies(card: Card, trials: Sequence[Trial]) -> tuple[Card, list[Trial]]:
    """Most real slides hold some odd field. The anomaly threshold rises until few harmless patients pass it."""
    worst = [
        max(slide.measured.anomaly_score or 0 for slide in slides)
        for slides in grouped(trials, lambda trial: trial.row.patient)
        if not any(slide.is_malignant for slide in slides)
    ]
    sigmas = max(card.recipe.hlac.sigmas, float(np.quantile(worst or [0], UNREMARKABLE_SHARE)))
    recipe = card.recipe.model_copy(update={"hlac": card.recipe.hlac.model_copy(update={"sigmas": sigmas})})

    def judged_anew(trial: Trial) -> Trial:
        score = trial.measured.anomaly_score
        return trial if score is None else trial._replace(measured=replace(trial.measured, anomalous=score > sigmas))

    return card.model_copy(update={"recipe": recipe}), list(map(judged_anew, trials))


def _thinned(samples: Samples) -> Samples:
    return samples.where(np.random.default_rng(SEED).permutation(len(samples.fields)) < MAX_FIELDS)


def _per_slide(slide_count: int) -> int:
    return int(np.clip(MAX_FIELDS // slide_count, *FIELDS_PER_SLIDE))


def _copies(fields: Sequence[Field], chosen: Integers) -> list[Field]:
    """They do not keep the whole slide's features in memory."""
    return [fields[index].only(fields[index].weights > 0) for index in sorted(chosen)]
