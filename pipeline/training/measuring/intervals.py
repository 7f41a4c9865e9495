"""95% intervals that stay honest for small counts."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import beta, norm, t


def exact_interval(share: float, count: float) -> tuple[float, float]:
    """Clopper and Pearson's, for a share of so many independent trials."""
    hits, misses = share * count, (1 - share) * count
    low = beta.ppf(0.025, hits, misses + 1) if hits else 0
    high = beta.ppf(0.975, hits + 1, misses) if misses else 1
    return float(low), float(high)


def clustered_interval(share: float, resampled: Sequence[float], patients: int, trials: int) -> tuple[float, float]:
    """Korn and Graubard's: one patient's images resemble each other, so they count as fewer trials.

    The spread of the figure over resampled patients says how many. Where it shows none, each patient counts once.
    """
    effective = float(patients)
    if patients > 1 and (variance := float(np.var(resampled))) > 0:
        doubt = (norm.ppf(0.975) / t.ppf(0.975, patients - 1)) ** 2
        effective = float(np.clip(share * (1 - share) / variance * doubt, patients, trials))
    return exact_interval(share, effective)
