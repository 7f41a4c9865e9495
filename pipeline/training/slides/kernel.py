"""Kernel ridge regression on a few landmarks (Nyström's method). Its cost does not grow with the labels' noise."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve

from pipeline.arrays import Floats, Integers
from pipeline.model.heads import Svm
from pipeline.training.fitting.svm import Projection
from pipeline.training.seed import SEED

# γ applies to features whose total variance is 1.
GAMMA, LANDMARKS = 0.25, 500
PROJECTION_ROWS, MAX_ROWS, CHUNK_ROWS = 2000, 20_000, 10_000


class KernelRidge:
    """Can be fitted again and again to the same windows, under other weights."""

    def __init__(self, features: Floats, importance: Floats, components: int | None) -> None:
        """The projection and the landmarks come from windows that are drawn by their `importance`."""
        random = np.random.default_rng(SEED)
        self._luck = random.random(len(features))
        drawn = random.choice(len(features), PROJECTION_ROWS, p=importance / importance.sum())
        projection = Projection.fit(features[drawn].astype(np.float32), components)
        landmarks = projection(features[list(dict.fromkeys(drawn))[:LANDMARKS]]) * GAMMA**0.5
        arrays = (projection.mean, projection.matrix * GAMMA**0.5, landmarks, np.zeros(1), np.zeros(1))
        self._svm = Svm(*(np.ascontiguousarray(array, np.float32) for array in arrays))
        # The last column is for the bias.
        self._kernel = np.ones((len(features), len(landmarks) + 1), np.float32)
        for start in range(0, len(features), CHUNK_ROWS):
            chunk = np.s_[start : start + CHUNK_ROWS]
            self._kernel[chunk, :-1] = self._svm.similarities(self._svm.project(features[chunk]))
        lengths, axes = np.linalg.eigh(self._svm.similarities(self._svm.support).astype(float))
        self._whitening = np.eye(len(landmarks) + 1, dtype=np.float32)
        self._whitening[:-1, :-1] = axes / np.sqrt(lengths.clip(1e-3))

    def fit(self, sides: Floats, parts: Integers, ridge: float) -> tuple[Svm, Floats]:
        """`sides` has each window's weight as tumor, and as harmless. Also returns its score without its part."""
        (positive, negative), weights = sides, sides.sum(axis=0)
        # A light window is often passed over, and weighs more when it is not.
        chances = np.minimum(weights / weights.sum() * MAX_ROWS, 1)
        grams, moments = [], []
        for part in range(parts.max() + 1):
            rows = np.flatnonzero((parts == part) & (self._luck < chances))
            roots = np.sqrt(weights[rows] / chances[rows]).astype(np.float32)
            points = self._kernel[rows] @ self._whitening * roots[:, None]
            grams.append((points.T @ points).astype(float))
            moments.append(points.T @ (roots * (positive - negative)[rows] / weights[rows]))
        gram = np.sum(grams, axis=0) + np.diag([*[ridge] * len(self._svm.support), 1e-6])
        left_out = [*zip(grams, moments, strict=True), (0, 0)]
        solutions = [solve(gram - own, np.sum(moments, axis=0) - moment, assume_a="pos") for own, moment in left_out]
        coefficients = self._whitening @ np.array(solutions, np.float32).T
        scores = (self._kernel @ coefficients)[np.arange(len(parts)), parts]
        return replace(self._svm, weights=coefficients[:-1, -1:].copy(), bias=coefficients[-1, -1:].copy()), scores
