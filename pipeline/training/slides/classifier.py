"""Learns from labels on whole slides which windows show the tumor."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from pipeline.model.card import Label
from pipeline.model.heads import Svm
from pipeline.training.data.examples import Example
from pipeline.training.data.manifest import Row
from pipeline.training.fitting.svm import Problem, Setting, balanced_weights
from pipeline.training.progress import Track
from pipeline.training.slides.windows import Windows


class Bag(NamedTuple):
    row: Row
    windows: Windows

    @classmethod
    def of_still(cls, still: Example) -> Self:
        """Each view of each field is a window whose label is known."""
        fields = [field for view in still.views for field in view if len(field.weights)]
        tissue = np.array([field.weights.sum() for field in fields])
        tumor_shares = np.full(len(fields), float(still.row.label == Label.MALIGNANT))
        return cls(still.row, Windows(np.stack([field.pooled() for field in fields]), tissue, tumor_shares))


def fit_classifiers(
    bags: Sequence[Bag], folds: Mapping[str, int], full_weight: float, components: int | None, track: Track
) -> tuple[Svm, list[Svm]]:
    """The model's classifier, and for each fold one that never saw its patients."""
    is_malignant = np.array([bag.row.label == Label.MALIGNANT for bag in bags])
    patients = np.unique([bag.row.patient for bag in bags], return_inverse=True)[1]
    means = np.stack([bag.windows.features.mean(axis=0, dtype=np.float32) for bag in bags])
    problem = Problem(means, is_malignant[:, None], balanced_weights(patients, is_malignant), components)
    numbers, setting = np.array([folds[bag.row.patient] for bag in bags]), Setting(4, 0.25, 0)
    return problem.fit(setting), [problem.part(np.flatnonzero(numbers != k)).fit(setting) for k in np.unique(numbers)]
