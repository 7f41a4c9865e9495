"""Higher-order local autocorrelation of a tissue image (Nosato et al., 2011)."""

from collections.abc import Sequence

import cv2
import numpy as np
from numba import njit

from pipeline.arrays import Floats, Integers, Mask, Pixels
from pipeline.card import HlacOptions
from pipeline.otsu import otsu_threshold

CYTOPLASM_LEVEL = 2

# A mask multiplies the pixel by two more factors: a neighbor on the ring, the pixel again, or 1.
RING = np.array([(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)])
CENTER, ONE = 8, 9
MASK_GROUPS = [
    [(ONE, ONE)],
    [(i, ONE) for i in range(4)],
    [(i, i + 4) for i in range(4)],
    [(i, (i + 3) % 8) for i in range(8)],
    [(i, (i + 2) % 8) for i in range(8)],
    [(CENTER, ONE)],
    [(CENTER, CENTER)],
    [(CENTER, i) for i in range(8)],
]
MASKS = np.concatenate(MASK_GROUPS)
GROUP_STARTS = np.cumsum([0] + [len(group) for group in MASK_GROUPS[:-1]])
# In a binary image the last three groups repeat the first two.
BINARY_GROUP_COUNT = 5


def describe(pixels: Pixels, options: HlacOptions) -> Floats:
    if options.image == "three-level":
        levels = three_levels(pixels, options.nuclear_level)
    else:
        levels = gray_levels(pixels) if options.image == "gray" else binary_levels(pixels)
    return hlac(levels, options.widths_px, invariant=options.invariant, binary=options.image == "binary")


def gray_levels(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)


def binary_levels(pixels: Pixels) -> Pixels:
    return _low_class(gray_levels(pixels)).astype(np.uint8)


def three_levels(pixels: Pixels, nuclear_level: int) -> Pixels:
    """Nucleus is the dark side of R, and background the low side of V. Nucleus wins where both hold."""
    nucleus = _low_class(cv2.extractChannel(pixels, 0))
    background = _low_class(cv2.extractChannel(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV), 2))
    return np.where(nucleus, np.uint8(nuclear_level), np.uint8(CYTOPLASM_LEVEL) * ~background)


def hlac(levels: Pixels, widths_px: Sequence[int], *, invariant: bool, binary: bool = False) -> Floats:
    """Mask sums per pixel of area, width after width: 35 basic or 8 invariant ones (binary: 25 or 5)."""
    distances = np.array([(width - 1) // 2 for width in widths_px])
    margin = int(distances.max())
    groups = BINARY_GROUP_COUNT if binary else len(MASK_GROUPS)
    masks = MASKS[: sum(len(group) for group in MASK_GROUPS[:groups])]
    sums = _mask_sums(np.pad(levels, margin).astype(np.int16), margin, distances, masks)
    if invariant:
        sums = np.add.reduceat(sums, GROUP_STARTS[:groups], axis=1)
    return np.asarray(sums.ravel() / levels.size)


def _low_class(plane: cv2.typing.MatLike) -> Mask:
    histogram = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel().astype(np.int64)
    return np.asarray(plane <= otsu_threshold(histogram))


@njit(cache=True, nogil=True)
def _mask_sums(padded: Integers, margin: int, distances: Integers, masks: Integers) -> Integers:
    width = padded.shape[1] - 2 * margin
    sums = np.zeros((len(distances), len(masks)), np.int64)
    factors = np.ones((ONE + 1, width), np.int16)
    for y in range(margin, padded.shape[0] - margin):
        for x in range(width):
            factors[CENTER, x] = padded[y, margin + x]
        for index, distance in enumerate(distances):
            for neighbor in range(len(RING)):
                source = padded[y + RING[neighbor, 0] * distance, margin + RING[neighbor, 1] * distance :]
                for x in range(width):
                    factors[neighbor, x] = source[x]
            for mask in range(len(masks)):
                center, second, third = factors[CENTER], factors[masks[mask, 0]], factors[masks[mask, 1]]
                total = 0
                for x in range(width):
                    total += int(np.int32(center[x] * second[x] * third[x]))
                sums[index, mask] += total
    return sums
