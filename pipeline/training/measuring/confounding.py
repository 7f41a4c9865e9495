"""Finds whether scanner or date alone predicts who has cancer. A model would learn that as readily as the tumor."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist, mode
from typing import NamedTuple

import numpy as np
from scipy.stats import fisher_exact

from pipeline.arrays import Floats, Mask
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.metrics import auc
from pipeline.training.measuring.thresholds import MAX_CHANCE

MIN_ACCURACY, MAX_LUCK = 0.7, 0.01
NEAREST_BY_DATE = 3


class Confounder(NamedTuple):
    name: str
    # The mean of those of the two classes.
    accuracy: float
    # For each patient: whether it takes them for one with cancer.
    guesses: Mask

    def is_all_that_scores_show(self, scores: Floats, has_cancer: Mask) -> bool:
        """A Mann-Whitney test that compares only patients who get the same guess."""
        excess = variance = 0.0
        for alike in (self.guesses, ~self.guesses):
            cancer, harmless = scores[alike & has_cancer].tolist(), scores[alike & ~has_cancer].tolist()
            pairs = len(cancer) * len(harmless)
            excess += pairs * ((auc(cancer, harmless) or 0) - 0.5)
            variance += pairs * (alike.sum() + 1) / 12
        return bool(excess <= NormalDist().inv_cdf(1 - MAX_CHANCE) * variance**0.5)


def find_confounders(patients: Sequence[Sequence[Row]], has_cancer: Mask) -> Iterator[Confounder]:
    """A patient is guessed from the others of the same scanner, or from those nearest in time."""
    if min(has_cancer.sum(), (~has_cancer).sum()) < 2:
        return
    scanners = np.array([mode((row.scanner or "").casefold() for row in rows) for rows in patients])
    # Slides without a date make one batch, long ago.
    days = np.array([mode(row.day.toordinal() if row.day else 0 for row in rows) for rows in patients])

    def nearest_in_time(day: int) -> Mask:
        gaps = np.abs(days - day)
        return np.asarray(gaps <= np.partition(gaps, NEAREST_BY_DATE)[NEAREST_BY_DATE])

    for name, groups in (("scanner", (scanners == own for own in scanners)), ("date", map(nearest_in_time, days))):
        guesses = np.array([_guess(alike, index, has_cancer) for index, alike in enumerate(groups)])
        counts = np.array([np.bincount(guesses[side], minlength=2) for side in (~has_cancer, has_cancer)])
        accuracy = float(np.mean(counts.diagonal() / counts.sum(axis=1)))
        if accuracy >= MIN_ACCURACY and fisher_exact(counts, "greater").pvalue <= MAX_LUCK:
            yield Confounder(name, accuracy, guesses)


def _guess(alike: Mask, patient: int, has_cancer: Mask) -> bool:
    others = np.arange(len(alike)) != patient
    return bool(alike[others & has_cancer].mean() > alike[others & ~has_cancer].mean())
