"""The windows of a slide that training chooses among. They are pooled as `scan_windows` pools them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.arrays import Floats, Integers
from pipeline.decision.windows import window_size
from pipeline.features.fields import Field
from pipeline.model.card import VerdictRule
from pipeline.training.seed import SEED

MIN_FULLNESS, SKETCH_SIZE = 0.2, 32


class Windows(NamedTuple):
    # One row for each window, in half precision.
    features: Floats
    # Up to 1, for a window that is mostly tissue.
    fullness: Floats
    # NaN where no outline says.
    tumor_shares: Floats


def pool_windows(fields: Sequence[Field], tumor_shares: Floats | None, rule: VerdictRule, count: int) -> Windows:
    """If there are more than `count`, those that differ most are kept, so that a small tumor is among them."""
    grid = np.array(fields[0].patch_grid)
    size = window_size(grid, rule)
    places = np.concatenate([field.cell * grid + field.places for field in fields])
    shares = np.concatenate([field.weights for field in fields])
    features = np.concatenate([field.features for field in fields])
    tissue = _members(places, grid, size) * shares
    weights = tissue.power(rule.edge_power)
    weights = csr_array(weights / weights.sum(axis=1)[:, None], dtype=np.float32)
    fullness = np.minimum(tissue.sum(axis=1) / (0.8 * size.prod()), 1)
    tumor = np.full(len(places), np.nan) if tumor_shares is None else weights @ tumor_shares[tuple(places.T)]
    # Scraps of tissue differ from everything, and say little.
    kept = np.flatnonzero(fullness >= MIN_FULLNESS * fullness.max())
    if len(kept) > count:
        directions = np.random.default_rng(SEED).standard_normal((features.shape[1], SKETCH_SIZE), np.float32)
        kept = kept[_most_different(weights[kept] @ (features @ directions), count)]
    return Windows((weights[kept] @ features).astype(np.float16), fullness[kept], tumor[kept])


def _members(places: Integers, grid: Integers, size: Integers) -> csr_array:
    """For the window around each patch, a row with 1 for each patch that it holds."""
    low, high = places.min(axis=0) // grid * grid, (places.max(axis=0) // grid + 1) * grid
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
