"""Scores the tissue around every patch, so that a lesion counts the same wherever the borders of the fields fall."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from pipeline.arrays import Floats, Integers
from pipeline.decision.scoring import FieldScore, Patches, damped, log_odds_of
from pipeline.model.card import Card, VerdictRule
from pipeline.model.heads import Svm
from pipeline.tissue.grid import around


def scan_windows(scores: Sequence[FieldScore], card: Card, classifier: Svm | None) -> list[FieldScore]:
    """Gives each patch the evidence of a window around it, and each field that of its worst."""
    usable = {score.cell: score for score in scores if score.patches}
    if classifier is None or len(usable) < 2:
        return list(scores)
    cells = np.array(list(usable))
    cell_range = np.array([cells.min(axis=0), cells.max(axis=0) + 1])

    def scanned(score: FieldScore) -> FieldScore:
        if (own := score.patches) is None:
            return score
        neighbors = (usable[cell] for cell in around(score.cell) if cell in usable)
        # What the model does not know must not lend evidence to a field that can carry a verdict.
        near = [other.patches for other in neighbors if other.patches and (score.unfamiliar or not other.unfamiliar)]
        evidence = _window_log_odds(own, near, cell_range * own.grid, card, classifier)
        return replace(score, evidence=float(evidence.max()), patches=own._replace(evidence=evidence))

    return list(map(scanned, scores))


def window_size(patch_grid: Integers, rule: VerdictRule) -> Integers:
    return np.minimum(patch_grid, rule.window_patches or patch_grid)


def centered(log_odds: Floats, size: Integers) -> Floats:
    """From a map of windows to one of patches, both with NaN where there is none.

    A window with an even side is centered on its patch's upper or left border, so a patch takes the mean of the
    windows on its borders. A peak keeps its height, so that the map shows the slide's own score.
    """
    known = np.isfinite(log_odds)
    lowest = np.where(known, log_odds, -np.inf)
    peaks = np.where(lowest == ndimage.maximum_filter(lowest, 3), lowest, -np.inf)

    def on_borders(values: Floats) -> Floats:
        down, across = (2 - size % 2).tolist()
        return sliding_window_view(np.pad(values, [(0, down - 1), (0, across - 1)], "edge"), (down, across))

    mean = on_borders(np.nan_to_num(log_odds)).sum((2, 3)) / on_borders(known * 1.0).sum((2, 3)).clip(1)
    return np.where(known, np.maximum(mean, on_borders(peaks).max((2, 3))), np.nan)


def _window_log_odds(own: Patches, near: Sequence[Patches], bounds: Integers, card: Card, classifier: Svm) -> Floats:
    places, shares, inputs = (
        np.concatenate([getattr(patches, name) for patches in near]) for name in ("places", "shares", "inputs")
    )
    size = window_size(own.grid, card.rule)
    corners = np.maximum(np.minimum(own.places - size // 2, bounds[1] - size), bounds[0])[:, None]
    tissue = np.all((places >= corners) & (places < corners + size), axis=2) * shares
    weights = tissue**card.rule.edge_power
    log_odds = log_odds_of(weights @ inputs / weights.sum(axis=1, keepdims=True), classifier, card.recipe.aggregation)
    return damped(log_odds, tissue.sum(axis=1) / (card.limits.full_weight * size.prod() / own.grid.prod()))
