"""Logistic regression on single patches. Its log-odds for a group of patches is the mean of theirs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from sklearn.linear_model import LogisticRegression

from pipeline.arrays import Floats
from pipeline.features.fields import Field
from pipeline.model.heads import Svm

# On the mean loss, for features whose total variance is 1. A stronger one than cross-validation asks for travels best.
RIDGE = 7e-5


class Side(NamedTuple):
    """Patches of one class, with weights."""

    features: Floats
    weights: Floats

    @classmethod
    def of(cls, fields: Sequence[Field], total: float, field_weights: Floats | None = None) -> Self:
        """Patches count by their tissue, and together weigh `total`."""
        factors = np.ones(len(fields)) if field_weights is None else field_weights
        weights = np.concatenate([factor * field.weights for factor, field in zip(factors, fields, strict=True)])
        return cls(np.concatenate([field.features for field in fields]), weights * total / weights.sum())


def fit_linear(positive: Sequence[Side], negative: Sequence[Side], ridge: float = RIDGE) -> Svm:
    features, weights = (np.concatenate(column) for column in zip(*positive, *negative, strict=True))
    is_positive = np.arange(len(weights)) < sum(len(side.weights) for side in positive)
    mean, spread = features.mean(axis=0), features.std(axis=0)
    scale = np.maximum(spread, 0.1 * np.median(spread) + 1e-9) * len(mean) ** 0.5
    regression = LogisticRegression(C=1 / (ridge * len(weights)), max_iter=1000)
    regression.fit((features - mean) / scale, is_positive, weights / weights.mean())
    return Svm.linear(mean, regression.coef_[0] / scale, regression.intercept_[0])
