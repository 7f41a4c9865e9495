"""Fits scaling, PCA and an RBF support vector machine, and folds them into plain arrays."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.svm import SVC
from sklearn.utils.extmath import randomized_svd

from pipeline.arrays import Floats, Integers, Mask
from pipeline.model.heads import Svm
from pipeline.training.seed import SEED

FOLD_COUNT = 5
# γ applies to features whose total variance is 1.
PENALTIES, GAMMAS = (1, 4, 16, 64), (0.25, 0.5, 1, 2)
MAX_SEARCH_POINTS = 1500
MAX_FIT_POINTS = 20_000

Split = tuple[Integers, Integers]


class Setting(NamedTuple):
    penalty: float
    gamma: float
    auc: float


def patient_folds(patients: Sequence[str] | Integers, strata: Sequence[object] | Mask) -> list[Split]:
    count = min(FOLD_COUNT, len(set(patients)), int(np.unique(np.asarray(strata, str), return_counts=True)[1].max()))
    folds = StratifiedGroupKFold(count, shuffle=True, random_state=SEED)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [
            split for split in folds.split(np.zeros(len(patients)), np.asarray(strata, str), patients) if len(split[1])
        ]


def balanced_weights(patients: Integers, classes: Integers | Mask) -> Floats:
    """Classes weigh the same. So do patients, except that one with few images weighs less."""
    counts = np.bincount(patients)
    weights = 1 / np.maximum(counts, np.median(counts[counts > 0]) / 2)[patients]
    weights /= np.bincount(classes.astype(int), weights)[classes.astype(int)]
    return np.asarray(weights / weights.mean())


@dataclass(frozen=True)
class Projection:
    mean: Floats
    matrix: Floats

    @classmethod
    def fit(cls, features: Floats, components: int | None) -> Self:
        mean, spread = features.mean(axis=0), features.std(axis=0)
        matrix = np.diag(1 / np.maximum(spread, 0.1 * np.median(spread) + 1e-9))
        if components and components < features.shape[1]:
            scaled = (features - mean) * matrix.diagonal()
            _, lengths, axes = randomized_svd(scaled, min(components, len(features) - 1), random_state=SEED)
            # Half-way whitening: the first few components are mostly stain and fat.
            matrix = matrix.diagonal()[:, None] * axes.T / np.sqrt(np.maximum(lengths, 1e-3 * lengths[0]))
        return cls(mean, matrix / np.sqrt(((features - mean) @ matrix).var(axis=0).sum() + 1e-12))

    def __call__(self, features: Floats) -> Floats:
        return np.asarray((features - self.mean) @ self.matrix)


@dataclass(frozen=True)
class Problem:
    features: Floats
    # One column for each output.
    targets: Mask
    weights: Floats
    components: int | None

    def part(self, rows: Integers) -> Self:
        return replace(self, features=self.features[rows], targets=self.targets[rows], weights=self.weights[rows])

    def search(self, folds: Sequence[Split]) -> Setting:
        """The C and γ with the best out-of-fold AUC."""
        sample = _sample(np.arange(len(self.features)), MAX_SEARCH_POINTS)
        decisions: dict[tuple[float, float], Floats] = {
            pair: np.zeros(self.targets.shape) for pair in product(PENALTIES, GAMMAS)
        }
        for train, test in folds:
            fold, test = self.part(np.intersect1d(train, sample)), np.intersect1d(test, sample)
            projection = Projection.fit(fold.features, self.components)
            points, held_out = projection(fold.features), projection(self.features[test])
            distances = euclidean_distances(np.concatenate([points, held_out]), points, squared=True)
            for gamma in GAMMAS:
                own, others = np.split(np.exp(-gamma * distances), [len(points)])
                for penalty, output in product(PENALTIES, fold._two_sided_outputs()):
                    machine = SVC(C=penalty, kernel="precomputed").fit(own, fold.targets[:, output], fold.weights)
                    decisions[penalty, gamma][test, output] = machine.decision_function(others)
        tested = self.part(sample)
        outputs = list(tested._two_sided_outputs())

        def auc(pair: tuple[float, float]) -> float:
            scores = decisions[pair][sample]
            return sum(roc_auc_score(tested.targets[:, k], scores[:, k], sample_weight=tested.weights) for k in outputs)

        return Setting(*(best := max(decisions, key=auc)), auc(best))

    def fit(self, setting: Setting) -> Svm:
        penalty, gamma, _ = setting
        fitted = self.part(_sample(np.arange(len(self.features)), MAX_FIT_POINTS))
        projection = Projection.fit(fitted.features, self.components)
        points = projection(fitted.features)
        weights, bias = np.zeros(fitted.targets.shape), np.where(fitted.targets.all(axis=0), 1.0, -1.0)
        for output in fitted._two_sided_outputs():
            machine = SVC(C=penalty, gamma=gamma).fit(points, fitted.targets[:, output], fitted.weights)
            weights[machine.support_, output], bias[output] = machine.dual_coef_[0], machine.intercept_[0]
        used = weights.any(axis=1)
        arrays = (projection.mean, projection.matrix * gamma**0.5, points[used] * gamma**0.5, weights[used], bias)
        return Svm(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def _two_sided_outputs(self) -> Iterator[int]:
        return iter(np.flatnonzero(self.targets.any(axis=0) & ~self.targets.all(axis=0)).tolist())


def platt_scaling(decisions: Floats, targets: Mask, weights: Floats) -> tuple[float, float]:
    """Slope and offset to log-odds. Soft targets keep a clean separation from giving infinite confidence."""
    doubt = 1 / (np.where(targets, targets.sum(), (~targets).sum()) + 2)
    regression = LogisticRegression(C=1e4).fit(
        np.tile(decisions, 2)[:, None],
        np.concatenate([targets, ~targets]),
        np.concatenate([weights * (1 - doubt), weights * doubt]),
    )
    return max(float(regression.coef_[0, 0]), 0), float(regression.intercept_[0])


def calibrated(svm: Svm, slope: float, offset: float) -> Svm:
    return replace(svm, weights=svm.weights * slope, bias=svm.bias * slope + offset)


def _sample(rows: Integers, at_most: int) -> Integers:
    return rows if len(rows) <= at_most else np.sort(np.random.default_rng(SEED).choice(rows, at_most, replace=False))
