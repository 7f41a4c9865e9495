"""Higher-order local autocorrelation of a tissue image (Nosato et al., 2011)."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numba import njit
from numpy import add
from numpy import multiply as mul

from pipeline.arrays import Floats, Integers, Mask, Pixels
from pipeline.features.otsu import otsu_threshold
from pipeline.model.card import HlacOptions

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
GROUP_COUNT = len(MASK_GROUPS)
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
    padded = np.asarray(cv2.copyMakeBorder(levels, margin, margin, margin, margin, cv2.BORDER_CONSTANT), np.uint8)
    groups = BINARY_GROUP_COUNT if binary else GROUP_COUNT
    if invariant:
        # Narrow numbers fill a vector register with twice as many pixels.
        top = int(levels.max())
        fits = 8 * top**2 < 2**15 and 8 * top**3 * levels.shape[1] < 2**31
        sums = _group_sums(padded, margin, distances, *((np.int16, np.int32) if fits else (np.int32, np.int64)))[
            :, :groups
        ]
    else:
        sums = _mask_sums(padded.astype(np.int16), margin, distances, np.concatenate(MASK_GROUPS[:groups]))
    return np.asarray(sums.ravel() / levels.size)


def _low_class(plane: cv2.typing.MatLike) -> Mask:
    histogram = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel().astype(np.int64)
    return np.asarray(plane <= otsu_threshold(histogram))


@njit(inline="always")
def _sum(a: Any, b: Any, c: Any, d: Any) -> Any:
    return add(add(a, b), add(c, d))


@njit(cache=True, nogil=True)
def _group_sums(padded: Pixels, margin: int, distances: Integers, narrow: Any, wide: Any) -> Integers:
    """The sum over each of MASK_GROUPS, factored. `narrow` holds sums of products of two pixels, and `wide` a row's.

    Numba's operators would widen everything to 64 bits. NumPy's functions keep the type.
    """
    width = padded.shape[1] - 2 * margin
    sums, factors = np.zeros((len(distances), GROUP_COUNT), np.int64), np.empty((5, width), narrow)
    for y in range(margin, padded.shape[0] - margin):
        center = padded[y, margin:]
        plain = squares = cubes = wide(0)
        for x in range(width):
            f = wide(center[x])
            plain, squares, cubes = add(plain, f), add(squares, mul(f, f)), add(cubes, mul(f, mul(f, f)))
        for index, step in enumerate(distances):
            up, row, down, left, right = padded[y - step], padded[y], padded[y + step], margin - step, margin + step
            r0, r1, r2, r3 = row[right:], down[right:], down[margin:], down[left:]
            r4, r5, r6, r7 = row[left:], up[left:], up[margin:], up[right:]
            for x in range(width):
                n0, n1, n2, n3 = narrow(r0[x]), narrow(r1[x]), narrow(r2[x]), narrow(r3[x])
                n4, n5, n6, n7 = narrow(r4[x]), narrow(r5[x]), narrow(r6[x]), narrow(r7[x])
                half_ring = _sum(n0, n1, n2, n3)
                factors[0, x] = half_ring
                factors[1, x] = _sum(mul(n0, n4), mul(n1, n5), mul(n2, n6), mul(n3, n7))
                factors[2, x] = _sum(
                    mul(n0, add(n3, n5)), mul(n2, add(n5, n7)), mul(n4, add(n7, n1)), mul(n6, add(n1, n3))
                )
                factors[3, x] = add(mul(add(n0, n4), add(n2, n6)), mul(add(n1, n5), add(n3, n7)))
                factors[4, x] = mul(narrow(center[x]), add(half_ring, _sum(n4, n5, n6, n7)))
            # In a loop of their own, the wide sums do not halve the vectors of the loop above.
            pairs = lines = obtuse = square = doubled = wide(0)
            for x in range(width):
                f = wide(center[x])
                pairs, lines = add(pairs, mul(f, factors[0, x])), add(lines, mul(f, factors[1, x]))
                obtuse, square = add(obtuse, mul(f, factors[2, x])), add(square, mul(f, factors[3, x]))
                doubled = add(doubled, mul(f, factors[4, x]))
            for group, total in enumerate((plain, pairs, lines, obtuse, square, squares, cubes, doubled)):
                sums[index, group] += total
    return sums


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
