"""Slides as bags of windows, and how much each window should count as tumor and as harmless tissue."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import rankdata

from pipeline.arrays import Floats, Integers
from pipeline.model.card import Label
from pipeline.training.data.examples import Example
from pipeline.training.data.manifest import Row
from pipeline.training.slides.windows import Windows

# In standard deviations of harmless windows' scores. A window so far below its slide's top counts 1/e as much.
TEMPERATURE = 0.3
# Of a harmless slide's weight, what goes to its most suspicious windows.
HARDEST_SHARE = 0.3
# With less, a case's harmless slides keep enough weight to teach that whatever is odd is tumor.
DOUBT = 2


class Bag(NamedTuple):
    row: Row
    windows: Windows

    @classmethod
    def of_still(cls, still: Example) -> Self:
        """Each view of each field is a window whose label is known."""
        fields = [field for view in still.views for field in view if len(field.weights)]
        features = np.array([field.pooled() for field in fields], np.float16)
        tumor_shares = np.full(len(fields), float(still.row.label == Label.MALIGNANT))
        return cls(still.row, Windows(features, np.ones(len(fields)), tumor_shares))


class Bags:
    """All windows in a row, bag after bag."""

    def __init__(self, bags: Sequence[Bag]) -> None:
        self.features, self.fullness, shares = map(np.concatenate, zip(*(bag.windows for bag in bags), strict=True))
        sizes, rows = [len(bag.windows.features) for bag in bags], [bag.row for bag in bags]
        self.owners, self._starts = np.repeat(np.arange(len(bags)), sizes), np.cumsum([0, *sizes[:-1]])
        self.is_malignant = np.array([row.label == Label.MALIGNANT for row in rows])
        self.patients = _numbered([row.patient for row in rows])
        self._cases = _numbered([repr((row.patient, row.case, row.label)) for row in rows])
        self._is_outlined = self.is_malignant & (self.highest(np.nan_to_num(shares)) > 0)
        # A tumor may be too small to fill a window.
        is_tumor = shares >= 0.75 * self.highest(np.nan_to_num(shares))[self.owners]
        is_malignant, is_outlined = self.is_malignant[self.owners], self._is_outlined[self.owners]
        self._candidates = self.fullness * is_malignant * np.where(is_outlined, is_tumor, shares != 0)
        self._harmless = self.fullness * (~is_malignant | (shares == 0))
        # A patient with many slides counts for more than one, and for less than as many patients.
        self._weights = np.bincount(self.patients)[self.patients] ** -0.5

    def highest(self, scores: Floats) -> Floats:
        return np.asarray(np.maximum.reduceat(scores, self._starts))

    def even_weights(self) -> Floats:
        """To begin with, every window has its slide's label. One row is for tumor, and one for harmless tissue."""
        return self._balanced(self._shared_out(self._candidates), self._shared_out(self._harmless))

    def focused_weights(self, scores: Floats) -> Floats:
        """Each score must come from a fit without that patient, or every choice would confirm itself."""
        harmless = scores[self._harmless > 0]
        excess = (scores - np.median(harmless)) / (harmless.std() + 1e-9) * np.sqrt(self.fullness)
        peaks = self.highest(excess)
        focus = np.exp(((excess - peaks[self.owners]) / TEMPERATURE).clip(-50))
        tumor = self._shared_out(np.where(self._is_outlined[self.owners], 1, focus) * self._candidates)
        # Outside an outline, the most suspicious window may well be tumor that nobody outlined.
        hardest = self._shared_out(np.where(self.is_malignant[self.owners], 1, focus) * self._harmless)
        negative = HARDEST_SHARE * hardest + (1 - HARDEST_SHARE) * self._shared_out(self._harmless)
        return self._balanced(tumor * self._shows_tumor(peaks)[self.owners], negative)

    def _shows_tumor(self, peaks: Floats) -> Floats:
        """A case's most suspicious slide does. Another counts as far as harmless slides do not explain its score."""
        best = np.full(self._cases.max() + 1, -np.inf)
        np.maximum.at(best, self._cases, peaks)
        is_sure = self._is_outlined | (peaks == best[self._cases])
        is_open, harmless = self.is_malignant & ~is_sure, np.sort(peaks[~self.is_malignant])
        as_high = 1 - np.searchsorted(harmless, peaks[is_open]) / (len(harmless) + 1)
        # Benjamini and Hochberg's false discovery rate, were all slides from this score on taken for tumor.
        shows = np.ones(len(peaks))
        shows[is_open] = (1 - DOUBT * as_high * len(as_high) / rankdata(as_high, "max")).clip(0)
        return shows

    def _shared_out(self, amounts: Floats) -> Floats:
        return np.asarray(amounts / np.add.reduceat(amounts, self._starts).clip(1e-300)[self.owners])

    def _balanced(self, positive: Floats, negative: Floats) -> Floats:
        positive, negative = positive * self._weights[self.owners], negative * self._weights[self.owners]
        return np.array([positive / positive.sum() / 2, negative / negative.sum() / 2])


def _numbered(names: Sequence[str]) -> Integers:
    return np.unique(names, return_inverse=True)[1]
