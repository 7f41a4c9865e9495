"""Picks the sharpest of a level's focal planes."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from pipeline.errors import UnreadableError
from pipeline.slides.levels import TileSource
from pipeline.slides.sharpness import fine_detail

TILES_SEARCHED, TILES_COMPARED = 128, 12
# Noise alone must not take the choice from the scanner.
MIN_GAIN = 1.03

Plane = TypeVar("Plane", bound=TileSource)


def sharpest(planes: Sequence[Plane]) -> Plane:
    """The first is kept unless another shows more detail at the places where the first shows most."""
    first = planes[0]
    if len(planes) == 1:
        return first
    tiles = np.random.default_rng(0).permutation(len(first.x))[:TILES_SEARCHED]
    corners = sorted(((int(first.x[tile]), int(first.y[tile])) for tile in tiles), key=lambda at: -_detail(first, *at))
    details = np.array([sum(_detail(plane, *at) for at in corners[:TILES_COMPARED]) for plane in planes])
    return planes[int(details.argmax())] if details.max() > MIN_GAIN * details[0] else first


def _detail(plane: TileSource, x: int, y: int) -> float:
    tiles = plane.overlapping(x, y, x + 1, y + 1)
    try:
        pixels = plane.decode(int(tiles[-1])) if len(tiles) else None
    except UnreadableError:
        return 0
    return 0 if pixels is None else fine_detail(pixels)
