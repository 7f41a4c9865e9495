"""Learns from labels on whole slides which windows show the tumor (multiple-instance learning)."""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.model.card import Label
from pipeline.model.heads import Svm
from pipeline.training.fitting.svm import calibrated, platt_scaling
from pipeline.training.progress import Track
from pipeline.training.seed import SEED
from pipeline.training.slides.bags import Bag, Bags
from pipeline.training.slides.kernel import KernelRidge

# After each stage, the landmarks move to the windows that have come to matter.
STAGES, ROUNDS, PARTS = 2, 5, 5
# The share of the weights that a round keeps, which evens out the luck of its parts.
INERTIA = 0.4
RIDGE_FOR_ONE_BAG, MIN_RIDGE = 0.03, 5e-5


def fit_classifiers(
    bags: Sequence[Bag], folds: Mapping[str, int], components: int | None, track: Track
) -> tuple[Svm, list[Svm]]:
    """The model's classifier, and for each fold one that never saw its patients.

    All share their targets, their ridge and their scaling to log-odds, so a threshold means the same for each.
    """
    ridge, count = max(RIDGE_FOR_ONE_BAG / len(bags), MIN_RIDGE), max(folds.values()) + 1
    *others, final = (
        fit_classifier(Bags([bag for bag in bags if folds[bag.row.patient] != fold]), components, ridge)
        for fold in track(range(count + 1), count + 1, "Finding the tumors")
    )
    peaks: dict[tuple[str, bool], float] = {}
    for row, windows in bags:
        side = (row.patient, row.label == Label.MALIGNANT)
        peaks[side] = max(peaks.get(side, -np.inf), others[folds[row.patient]].decide(windows.features).max())
    is_malignant = np.array([side for _, side in peaks])
    balance = len(peaks) / 2 / np.bincount(is_malignant)[is_malignant.astype(int)]
    slope, offset = platt_scaling(np.array(list(peaks.values())), is_malignant, balance)
    return calibrated(final, slope, offset), [calibrated(svm, slope, offset) for svm in others]


def fit_classifier(bags: Bags, components: int | None, ridge: float) -> Svm:
    """Fits, moves each slide's weight to its most suspicious windows, and fits again."""
    random, weights = np.random.default_rng(SEED), bags.even_weights()
    for _ in range(STAGES):
        regression = KernelRidge(bags.features, weights.sum(axis=0), components)
        for _ in range(ROUNDS):
            parts = (random.permutation(bags.patients.max() + 1) % PARTS)[bags.patients][bags.owners]
            svm, scores = regression.fit(weights, parts, ridge)
            weights = INERTIA * weights + (1 - INERTIA) * bags.focused_weights(scores)
        # Two at once would double the memory.
        del regression
    return svm
