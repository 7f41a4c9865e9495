"""Fits the distances that say how unlike the training images a field is."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pipeline.arrays import Floats, Integers
from pipeline.features.fields import Field
from pipeline.model.heads import Novelty, thinness
from pipeline.training.fitting.svm import patient_folds
from pipeline.training.seed import SEED

MAX_AXES = 256
UNCALIBRATED = np.zeros(2), np.ones(())

Shape = Callable[[Floats], Novelty]


def subspace(contribution: float, power: float) -> Shape:
    """The paper's normal subspace, from the uncentered second moments."""

    def fit(vectors: Floats) -> Novelty:
        _, lengths, axes = np.linalg.svd(vectors, full_matrices=False)
        kept = int(np.searchsorted(np.cumsum(lengths**2) / np.sum(lengths**2), contribution)) + 1
        size = vectors.shape[1]
        return Novelty(np.zeros(size), np.ones(size), axes[:kept].T, np.array(power), *UNCALIBRATED)

    return fit


def ellipsoid(ridge: float, power: float) -> Shape:
    """Mahalanobis distance of standardized values, with `ridge` added to every variance."""

    def fit(vectors: Floats) -> Novelty:
        mean, spread = vectors.mean(axis=0), vectors.std(axis=0)
        scale = np.maximum(spread, 1e-3 * spread.mean() + 1e-9)
        _, lengths, axes = np.linalg.svd((vectors - mean) / scale, full_matrices=False)
        variances = lengths[:MAX_AXES] ** 2 / len(vectors)
        basis = (axes[:MAX_AXES].T * np.sqrt(variances / (variances + ridge))).astype(np.float32)
        return Novelty(mean, scale, basis, np.array(power), *UNCALIBRATED)

    return fit


def fit_novelty(
    fields: Sequence[Field], patients: Integers, vector_of: Callable[[Field], Floats], shape: Shape
) -> tuple[Novelty, Floats]:
    """Also returns each field's score under the fold that left its patient out."""
    vectors = np.stack([vector_of(field) for field in fields])
    # Fields at a tissue's edge average fewer patches, and so lie farther out. Parts of fields show by how much.
    random = np.random.default_rng(SEED)
    parts = [field.only(np.arange(len(field.weights)) <= random.integers(len(field.weights))) for field in fields]
    part_vectors = np.stack([vector_of(part) for part in parts])
    distances, part_distances = np.zeros((2, len(fields)))
    for train, test in patient_folds(patients, np.zeros(len(fields), bool)):
        novelty = shape(vectors[train])
        distances[test], part_distances[test] = (novelty.distance(vectors[test]), novelty.distance(part_vectors[test]))
    whole, partial = (np.array([thinness(field.coverage) for field in group]) for group in (fields, parts))
    slope = max(0.0, np.sum(part_distances - distances) / max(np.sum(partial - whole), 1e-9))
    residuals = distances - slope * whole
    center, spread = residuals.mean(), max(residuals.std(), 1e-9)
    return replace(shape(vectors), expected=np.array([center, slope]), spread=np.array(spread)), (
        residuals - center
    ) / spread
