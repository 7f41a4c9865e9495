"""Otsu's threshold, callable from other Numba loops."""

from numba import njit

from pipeline.arrays import Integers


@njit(cache=True, nogil=True)
def otsu_threshold(histogram: Integers) -> int:
    """The last value of the low class."""
    count = total = 0.0
    for value in range(len(histogram)):
        count += histogram[value]
        total += histogram[value] * value
    best, best_variance = 0, 0.0
    low_count = low_total = 0.0
    for value in range(len(histogram)):
        low_count += histogram[value]
        low_total += histogram[value] * value
        if 0 < low_count < count:
            gap = low_total / low_count - (total - low_total) / (count - low_count)
            variance = low_count * (count - low_count) * gap * gap
            if variance > best_variance:
                best, best_variance = value, variance
    return best
