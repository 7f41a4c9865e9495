"""The windows of a slide that training chooses among. They are pooled as `scan_windows` pools them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.arrays import Floats, Integers
from pipeline.features.fields import Field
from pipeline.training.fitting.fit import RULE
from pipeline.training.seed import SEED

SKETCH_SIZE = 32


class Windows(NamedTuple):
    # One row for each window, in half precision.
    features: Floats
    # In patches' worth.
    tissue: Floats
    # NaN where no outline says.
    tumor_shares: Floats


def pool_windows(fields: Sequence[Field], tumor_shares: Floats | None, max_bytes: int) -> Windows:
    """If not all fit, those that differ most are kept, so that a small tumor is among them."""
    size = np.array(fields[0].patch_grid)
    places = np.concatenate([field.cell * size + field.places for field in fields])
    shares = np.concatenate([field.weights for field in fields])
    features = np.concatenate([field.features for field in fields])
    tissue = _members(places, size) * shares
    weights = tissue.power(RULE.edge_power)
    weights = csr_array(weights / weights.sum(axis=1)[:, None], dtype=np.float32)
    sums = tissue.sum(axis=1)
    tumor = np.full(len(places), np.nan) if tumor_shares is None else weights @ tumor_shares[tuple(places.T)]
    # Scraps of tissue differ from everything, and say little.
    kept = np.flatnonzero(sums >= 0.25 * sums.max())
    if len(kept) > (count := max(1, max_bytes // (2 * features.shape[1]))):
        directions = np.random.default_rng(SEED).standard_normal((features.shape[1], SKETCH_SIZE), np.float32)
        kept = kept[_most_different(weights[kept] @ (features @ directions), count)]
    return Windows((weights[kept] @ features).astype(np.float16), sums[kept], tumor[kept])


def _members(places: Integers, size: Integers) -> csr_array:
    """For the window around each patch, a row with 1 for each patch that it holds."""
    low, high = places.min(axis=0) // size * size, (places.max(axis=0) // size + 1) * size
    numbers = np.full(high, -1)
    numbers[tuple(places.T)] = np.arange(len(places))
    inside = np.clip(places - size // 2, low, high - size)[:, None] + np.array(list(np.ndindex(*size)))
    members = numbers[inside[..., 0], inside[..., 1]]
    is_tissue = members >= 0
    return csr_array((np.ones(is_tissue.sum()), (np.nonzero(is_tissue)[0], members[is_tissue])))


def _most_different(points: Floats, count: int) -> list[int]:
    """Each next one is the farthest from all before it."""
    points = points - points.mean(axis=0)
    squares = np.square(points).sum(axis=1)
    chosen, nearest = [int(squares.argmin())], np.full(len(points), np.inf)
    while len(chosen) < count:
        nearest = np.minimum(nearest, squares - 2 * (points @ points[chosen[-1]]) + squares[chosen[-1]])
        chosen.append(int(nearest.argmax()))
    return chosen
