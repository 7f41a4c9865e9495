"""The fitted parts of a model, as plain arrays. Predicting is a few matrix products."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from pipeline.arrays import Floats


@dataclass(frozen=True)
class Svm:
    """Scaling, PCA and the kernel's width are folded into `projection`. There is one column per output.

    One without support vectors is linear.
    """

    mean: Floats
    projection: Floats
    support: Floats
    weights: Floats
    bias: Floats

    @classmethod
    def linear(cls, mean: Floats, direction: Floats, bias: float) -> Self:
        length = np.linalg.norm(direction)
        arrays = (mean, direction[:, None] / (length or 1), np.empty((0, 1)), [[length]], [bias])
        return cls(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    @property
    def is_blank(self) -> bool:
        """Training leaves a classifier so if it did no better than chance."""
        return not self.weights.any()

    def decide(self, features: Floats) -> Floats:
        return self.decide_projected(self.project(features))

    def project(self, features: Floats) -> Floats:
        """Linear, so the mean of projected patches is their projected mean."""
        return np.asarray(np.subtract(features, self.mean, dtype=np.float32) @ self.projection)

    def decide_projected(self, points: Floats) -> Floats:
        if not len(self.support):
            return np.asarray(points @ self.weights + self.bias)
        return np.asarray(self.similarities(points) @ self.weights + self.bias)

    def similarities(self, points: Floats) -> Floats:
        """The kernel between each projected point and each support vector."""
        squares = np.einsum("ij,ij->i", points, points)
        exponents = np.column_stack([points, np.ones_like(squares), squares]) @ self._distance_matrix
        if exponents.size:
            # Five times as fast as NumPy's.
            cv2.exp(exponents, exponents)
        return np.asarray(exponents)

    @cached_property
    def _distance_matrix(self) -> Floats:
        """Takes a point, 1 and its squared length to minus its squared distance from each support vector."""
        squares = np.einsum("ij,ij->i", self.support, self.support)
        return np.vstack([2 * self.support.T, -squares, -np.ones_like(squares)])


def thinness(coverage: float) -> float:
    return 1 / max(coverage, 0.05)


@dataclass(frozen=True)
class Novelty:
    """The length that a vector keeps outside `basis`, in standard deviations of unseen patients' lengths.

    An orthonormal basis gives HLAC's distance from a subspace. A shrunken one gives Mahalanobis distance.
    """

    mean: Floats
    scale: Floats
    basis: Floats
    # Box-Cox exponent: 1 leaves the distance as it is, and less evens out its long tail.
    power: Floats
    # Expected value: a constant, plus a part that falls as tissue covers more of the field.
    expected: Floats
    spread: Floats

    def distance(self, vectors: Floats) -> Floats:
        scaled = (vectors - self.mean) / self.scale
        squares = np.square(scaled).sum(axis=-1) - np.square(scaled @ self.basis).sum(axis=-1)
        return np.asarray(np.sqrt(squares.clip(0)) ** self.power)

    def score(self, vector: Floats, coverage: float) -> float:
        return float((self.distance(vector) - self.expected @ [1, thinness(coverage)]) / self.spread)


@dataclass(frozen=True)
class Heads:
    relevance: Svm | None = None
    # Gives calibrated log-odds of malignancy.
    classifier: Svm | None = None
    subtypes: Svm | None = None
    unlike_training: Novelty | None = None
    unlike_colors: Novelty | None = None
    # From the slides of a validation. What either of a pair knows is familiar on a slide.
    unlike_validation: Novelty | None = None
    unlike_validation_colors: Novelty | None = None
    unlike_normal: Novelty | None = None
    unlike_normal_hlac: Novelty | None = None
    # From the harmless slides of a validation. On a slide, they take the place of the two above.
    unlike_harmless_slides: Novelty | None = None
    unlike_harmless_slides_hlac: Novelty | None = None
    # The last two are for still images alone. The first takes the classifier's place there.
    still_classifier: Svm | None = None
    # Above 0 for another organ or stain. Much of any whole slide is muscle and fat, which belong to no organ.
    other_organ: Svm | None = None

    def classifier_for(self, *, is_still: bool) -> Svm | None:
        return self.still_classifier if is_still and self.still_classifier else self.classifier
