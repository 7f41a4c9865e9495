"""Slide thresholds with a guarantee, by split conformal prediction.

A new cancer patient scores below the k-th lowest of n others with probability at most k / (n + 1). The same holds for
a harmless patient and the k-th highest. Each patient has one score, that of their worst slide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.stats import beta, mannwhitneyu

from pipeline.model.card import Thresholds
from pipeline.training.measuring.metrics import auc

# As when a two-sided 95% interval of the AUC lies wholly above one half.
MAX_CHANCE = 0.025
ROUNDING = 1e-9
MIN_TRAINED_AUC, MIN_PROVEN_AUC = 0.8, 0.75
NO_BETTER_THAN_CHANCE = (
    "In validation, the model did not tell cancer from harmless slides better than chance could. "
    "Train a better model, or add patients."
)


class Ranks(NamedTuple):
    """Which lowest cancer score and which highest harmless score are the thresholds. 0 stands for none."""

    cancer: int
    harmless: int


@dataclass(frozen=True)
class Rates:
    """The most that a lab accepts, on average over validations."""

    miss: float = 0.02
    false_alarm: float = 0.05

    def ranks(self, cancer_count: int, harmless_count: int) -> Ranks:
        return Ranks(_rank(self.miss, cancer_count), _rank(self.false_alarm, harmless_count))

    def shortfall(self, cancer_count: int, harmless_count: int) -> str | None:
        sides = (
            ("benign", "miss", self.miss, "with", cancer_count),
            ("malignant", "false alarm", self.false_alarm, "without", harmless_count),
        )
        sentences = [
            f"The verdict {verdict} is never given: a {error} rate of {100 * rate:g}% takes {needed} patients "
            f"{having} cancer, and validation had {count}, so it needs {needed - count} more."
            for verdict, error, rate, having, count in sides
            if count < (needed := math.ceil(1 / rate - ROUNDING) - 1)
        ]
        return " ".join(sentences) or None


def earned_ranks(cancer: Sequence[float], harmless: Sequence[float], rates: Rates) -> tuple[Ranks, str | None]:
    """Also returns why a verdict is not earned."""
    ranks, shortfall = rates.ranks(len(cancer), len(harmless)), rates.shortfall(len(cancer), len(harmless))
    if more := _patients_short_of_a_test(len(cancer), len(harmless)):
        return Ranks(0, 0), " ".join(filter(None, [more, shortfall]))
    if mannwhitneyu(cancer, harmless, alternative="greater").pvalue <= MAX_CHANCE:
        return ranks, shortfall
    return Ranks(0, 0), " ".join(filter(None, [NO_BETTER_THAN_CHANCE, shortfall]))


def weakness(cancer: Sequence[float], harmless: Sequence[float]) -> str | None:
    """Why out-of-fold scores earn no verdict. A weak model changes most from fold to fold."""
    if (area := auc(cancer, harmless)) is None:
        return None
    # Hanley and McNeil, 1982.
    spreads = (len(cancer) - 1) * (area / (2 - area) - area**2), (len(harmless) - 1) * area**2 * (2 / (1 + area) - 1)
    lowest = area - 1.96 * math.sqrt((area * (1 - area) + sum(spreads)) / (len(cancer) * len(harmless)))
    if area >= MIN_TRAINED_AUC and lowest >= MIN_PROVEN_AUC:
        return None
    return (
        f"The model is too weak to give verdicts: on patients that it had not seen, its AUC is {area:.2f}, and may be "
        f"as low as {max(lowest, 0):.2f}. These must reach {MIN_TRAINED_AUC} and {MIN_PROVEN_AUC}. "
        "Train on more patients of one organ, or with a stronger encoder."
    )


def thresholds_at(ranks: Ranks, cancer: Sequence[float], harmless: Sequence[float]) -> Thresholds:
    low = sorted(cancer)[ranks.cancer - 1] if 0 < ranks.cancer <= len(cancer) else None
    high = sorted(harmless)[-ranks.harmless] if 0 < ranks.harmless <= len(harmless) else None
    if low is not None and high is not None and low > high:
        # The midpoint is stricter than either, so both guarantees hold.
        low = high = (low + high) / 2
    return Thresholds(benign_below=low, malignant_above=high)


def expected_rate(rank: int, count: int) -> float | None:
    return rank / (count + 1) if rank else None


def rate_upper_bound(rank: int, count: int) -> float | None:
    """The true rate of one validation's threshold follows this beta distribution. 95% of them lie below the bound."""
    return float(beta.ppf(0.95, rank, count + 1 - rank)) if rank else None


def _patients_short_of_a_test(cancer_count: int, harmless_count: int) -> str | None:
    """With very few patients, even a perfect ranking could be luck."""
    counts = [cancer_count, harmless_count]
    while 1 / math.comb(sum(counts), counts[0]) > MAX_CHANCE:
        counts[counts.index(min(counts))] += 1
    if counts == [cancer_count, harmless_count]:
        return None
    return (
        "No verdict is given: to show that the model is better than chance, validation needs at least "
        f"{counts[0] - cancer_count} more patients with cancer and {counts[1] - harmless_count} more without."
    )


def _rank(rate: float, count: int) -> int:
    return math.floor(rate * (count + 1) + ROUNDING)
