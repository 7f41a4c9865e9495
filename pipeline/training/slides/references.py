"""Fits what is familiar and what is anomalous to a lab's own slides, so that its ordinary slides pass both checks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.features.fields import Field
from pipeline.model.card import Card, Label
from pipeline.model.heads import Heads
from pipeline.training.data.examples import Example
from pipeline.training.fitting.fit import TAIL_POWER, UNFAMILIAR_SIGMAS, Samples, fit_anomaly
from pipeline.training.fitting.novelty import ellipsoid, fit_novelty
from pipeline.training.measuring.metrics import Trial, grouped
from pipeline.training.seed import SEED

MAX_FIELDS, FIELDS_PER_SLIDE = 2500, (2, 24)
FAMILIAR_SHARE, MAX_UNFAMILIAR_SIGMAS = 0.99, 3.5
# Of harmless patients.
UNREMARKABLE_SHARE = 0.95


def sample_fields(fields: Sequence[Field], slide_count: int) -> list[Field]:
    """A few, by their share of the tissue. They are copies, which do not keep the slide's features in memory."""
    weights = np.array([field.weights.sum() for field in fields])
    count = min(len(fields), int(np.clip(MAX_FIELDS // slide_count, *FIELDS_PER_SLIDE)))
    random = np.random.default_rng([SEED, len(fields)])
    chosen = random.choice(len(fields), count, replace=False, p=weights / weights.sum())
    return [fields[index].only(fields[index].weights > 0) for index in sorted(chosen)]


def fit_references(examples: Sequence[Example], card: Card, heads: Heads) -> tuple[Card, Heads]:
    """Benign tissue counts as ordinary: a lab's harmless slides are full of it."""
    everything = Samples.of(examples)
    samples, harmless = _thinned(everything), _thinned(everything.where(~everything.labeled(Label.MALIGNANT)))
    fields, patients = samples.fields, samples.patients
    colors, by_colors = fit_novelty(fields, patients, lambda field: field.palette, ellipsoid(0.02, TAIL_POWER))
    texture, by_texture = fit_novelty(fields, patients, Field.pooled, ellipsoid(1, TAIL_POWER))
    heads, spread = fit_anomaly(replace(heads, unlike_colors=colors, unlike_training=texture), harmless, card.recipe)
    limit = np.quantile(np.maximum(by_colors, by_texture), FAMILIAR_SHARE)
    limits = {"unfamiliar_from": float(limit.clip(UNFAMILIAR_SIGMAS, MAX_UNFAMILIAR_SIGMAS)), "anomaly_spread": spread}
    return card.model_copy(update={"limits": card.limits.model_copy(update=limits)}), heads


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
