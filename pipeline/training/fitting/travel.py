"""Fits a model that is meant for other labs, from labeled still images and harmless whole slides.

Its classifiers are linear, because its stills and a slide's windows hold different numbers of patches. A curved
boundary would learn that number, and with it the lab.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from pipeline.arrays import Floats
from pipeline.errors import TrainingError
from pipeline.features.fields import Field
from pipeline.model.card import Card, Description, Label, Recipe
from pipeline.model.heads import Heads, Svm
from pipeline.training.data.examples import Example
from pipeline.training.fitting.fit import Samples, auc_by_luck, complete_model
from pipeline.training.fitting.linear import Side, fit_linear
from pipeline.training.fitting.svm import calibrated, patient_folds

# What the harmless slides weigh beside all stills. They show muscle, ulcers and edges, but only on one side, so they
# also teach their lab's look. A slide follows the worst of hundreds of windows, and needs them far more than a still.
SLIDES_IN_STILL_CLASSIFIER, SLIDES_IN_SLIDE_CLASSIFIER = 0.03, 1.0
# Other organs count as both malignant and harmless, so that the look of their lab argues for neither.
OTHERS_IN_STILL_CLASSIFIER = 0.05
# With fewer, a fold could lack the class.
MIN_STILL_PATIENTS = 3
# The organ check refuses this share of new patients' stills, over all their views.
OWN_ORGAN_REFUSED, ORGAN_RIDGE = 0.025, 1e-4
# What cancers, harmless stills and harmless slides weigh in it. Cancers are the most like another organ.
OWN_ORGAN_WEIGHTS = (1.5, 0.5, 0.5)


def fit_travel_model(
    examples: Sequence[Example],
    other_organs: Sequence[Example],
    recipe: Recipe,
    description: Description,
    relevance: Svm | None,
) -> tuple[Card, Heads]:
    stills = Samples.of([example for example in examples if not example.is_whole_slide])
    slides = Samples.of([example for example in examples if example.is_whole_slide]).fields
    others = Samples.of(other_organs).fields
    is_malignant = stills.labeled(Label.MALIGNANT)
    patient_counts = [len(set(stills.patients[side])) for side in (is_malignant, ~is_malignant)] if stills.rows else [0]
    if min(patient_counts) < MIN_STILL_PATIENTS:
        raise TrainingError(
            "The travel preset needs still images of several patients with cancer, and of several without."
        )

    def harmless_slides(total: float) -> list[Side]:
        return [Side.of(slides, total)] if slides else []

    def still_classifier(own: Samples) -> Svm:
        malignant, harmless = _sides(own)
        neither = [Side.of(others, OTHERS_IN_STILL_CLASSIFIER)] if others else []
        return fit_linear([malignant, *neither], [harmless, *neither, *harmless_slides(SLIDES_IN_STILL_CLASSIFIER)])

    def organ_check(own: Samples) -> Svm:
        own_organ = [*_sides(own, totals=OWN_ORGAN_WEIGHTS[:2]), *harmless_slides(OWN_ORGAN_WEIGHTS[2])]
        return fit_linear([Side.of(others, sum(OWN_ORGAN_WEIGHTS))], own_organ, ORGAN_RIDGE)

    malignant, harmless = _sides(stills, _equal_subtypes(stills))
    other_organ = None
    if others:
        limit = np.quantile(_out_of_fold(stills, organ_check), 1 - OWN_ORGAN_REFUSED)
        other_organ = calibrated(organ_check(stills), 1, -float(limit))
    log_odds = _out_of_fold(stills, still_classifier)
    # Otherwise scores stay at one half.
    beats_luck = roc_auc_score(is_malignant, log_odds) >= auc_by_luck(*patient_counts)
    slide_classifier = fit_linear([malignant], [harmless, *harmless_slides(SLIDES_IN_SLIDE_CLASSIFIER)])
    heads = Heads(
        relevance=relevance,
        classifier=calibrated(slide_classifier, float(beats_luck), 0),
        still_classifier=calibrated(still_classifier(stills), float(beats_luck), 0),
        other_organ=other_organ,
    )
    return complete_model(examples, recipe, description, heads, (log_odds, is_malignant))


def _sides(stills: Samples, weights: Floats | None = None, totals: tuple[float, float] = (0.5, 0.5)) -> list[Side]:
    """The malignant and the harmless."""
    is_malignant = stills.labeled(Label.MALIGNANT)
    return [
        Side.of(stills.where(side).fields, total, None if weights is None else weights[side])
        for side, total in zip((is_malignant, ~is_malignant), totals, strict=True)
    ]


def _equal_subtypes(stills: Samples) -> Floats:
    """Or the commonest harmless lesion would pull down the cancers that resemble it."""
    counts = Counter((row.label, row.subtype) for row in stills.rows)
    return np.array([1 / counts[row.label, row.subtype] for row in stills.rows])


def _out_of_fold(stills: Samples, fit: Callable[[Samples], Svm]) -> Floats:
    pooled, log_odds = np.stack(list(map(Field.pooled, stills.fields))), np.zeros(len(stills.rows))
    for train, test in patient_folds(stills.patients, stills.labeled(Label.MALIGNANT)):
        log_odds[test] = fit(stills.where(np.isin(np.arange(len(pooled)), train))).decide(pooled[test])[:, 0]
    return log_odds
