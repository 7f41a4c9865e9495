"""Parameter-free threshold adjacency statistics (Coelho et al., 2010), per color channel."""

import numpy as np
from numba import njit

from pipeline.arrays import Floats, Integers, Pixels
from pipeline.features.otsu import otsu_threshold

# One binary image gives a pixel 18 states: 0 to 8 set neighbors, plus 9 if it is set itself.
# The three binary images are the three digits of one base-18 number, so one pass counts them all.
STATES = 18


def pftas(patches: Pixels) -> Floats:
    """162 values for each RGB patch, in the order of `mahotas.features.pftas` on R, G and B."""
    features = np.empty((len(patches), 3, 6, 9))
    _fill_features(np.ascontiguousarray(patches), features)
    return features.reshape(len(patches), 162)


@njit(cache=True, nogil=True)
def _fill_features(patches: Pixels, features: Floats) -> None:
    count, height, width, _ = patches.shape
    digits = np.empty((height + 2, width + 2), np.uint16)
    for index in range(count):
        flat = patches[index].reshape(-1)
        histograms = np.zeros((3, 256), np.int64)
        for pixel in range(height * width):
            for channel in range(3):
                histograms[channel, flat[3 * pixel + channel]] += 1
        for channel in range(3):
            digits_of_value = _binarizations(histograms[channel])
            for y in range(height + 2):
                source, row = patches[index, min(max(y - 1, 0), height - 1), :, channel], digits[y]
                for x in range(width):
                    row[x + 1] = digits_of_value[source[x]]
                row[0], row[width + 1] = row[1], row[width]
            _shares(_count_states(digits), features[index, channel])


@njit(cache=True, nogil=True)
def _binarizations(histogram: Integers) -> Integers:
    first = otsu_threshold(histogram) + 1
    count = total = squares = 0
    for value in range(first, 256):
        count += histogram[value]
        total += histogram[value] * value
        squares += histogram[value] * value * value
    mean = total / (count + 1e-8)
    spread = np.sqrt(float(squares) * count - float(total) * total) / max(count, 1)
    digits = np.empty(256, np.uint16)
    for value in range(256):
        above = value > mean - spread
        digits[value] = (above and value < mean + spread) + STATES * above + STATES**2 * (value > mean)
    return digits


@njit(cache=True, nogil=True)
def _count_states(digits: Integers) -> Integers:
    width = digits.shape[1] - 2
    counts = np.zeros(STATES**3, np.int32)
    columns, states = np.empty(width + 2, np.uint16), np.empty(width, np.uint16)
    for y in range(digits.shape[0] - 2):
        above, row, below = digits[y], digits[y + 1], digits[y + 2]
        for x in range(width + 2):
            columns[x] = above[x] + row[x] + below[x]
        for x in range(width):
            states[x] = columns[x] + columns[x + 1] + columns[x + 2] + 8 * row[x + 1]
        for x in range(width):
            counts[states[x]] += 1
    return counts


@njit(cache=True, nogil=True)
def _shares(counts: Integers, shares: Floats) -> None:
    per_image = np.zeros((3, STATES), np.int64)
    for high in range(STATES):
        for middle in range(STATES):
            row, total = counts[(high * STATES + middle) * STATES :], 0
            for low in range(STATES):
                per_image[0, low] += row[low]
                total += row[low]
            per_image[1, middle] += total
            per_image[2, high] += total
    for image in range(3):
        unset_count, set_count = max(per_image[image, :9].sum(), 1), max(per_image[image, 9:].sum(), 1)
        for neighbors in range(9):
            shares[image, neighbors] = per_image[image, neighbors] / unset_count
            shares[3 + image, neighbors] = per_image[image, STATES - 1 - neighbors] / set_count
