"""Windows find a lesion wherever it lies."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pipeline.decision.reasons import Unfamiliarity
from pipeline.decision.scoring import Patches
from pipeline.decision.windows import centered, scan_windows
from pipeline.model.heads import Svm
from tests.support.scores import UNVALIDATED, fields, judged


class PlainMean(Svm):
    """Takes each patch's input for its log-odds."""

    def decide_projected(self, points):
        return points


def scanned(patch_log_odds, shares=None, unfamiliar=()):
    """Cuts a picture of patches into fields of 3 × 3."""
    shares, scores = np.ones_like(patch_log_odds) if shares is None else shares, []
    for cell in np.ndindex(*(np.array(patch_log_odds.shape) // 3)):
        places = np.array(cell) * 3 + list(np.ndindex(3, 3))
        inputs = patch_log_odds[tuple(places.T)]
        patches = Patches(np.array([3, 3]), places, shares[tuple(places.T)], inputs[:, None], inputs)
        (plain,) = fields(1, log_odds=inputs.mean(), unfamiliar=Unfamiliarity.TEXTURE if cell in unfamiliar else None)
        scores.append(replace(plain, cell=cell, patches=patches))
    return scan_windows(scores, UNVALIDATED, PlainMean(*[None] * 5))


def with_tumor(row, column, side, log_odds=4.0):
    picture = np.full((18, 18), -4.0)
    picture[row : row + side, column : column + side] = log_odds
    return picture


@pytest.mark.parametrize("side", [3, 4])
@pytest.mark.parametrize("corner", [(6, 6), (7, 7), (8, 6), (5, 8), (0, 0), (14, 14)])
def test_a_lesion_counts_the_same_wherever_the_fields_borders_fall(corner, side):
    scores = scanned(with_tumor(*corner, side))
    worst = max(scores, key=lambda field: field.evidence)
    assert worst.evidence == pytest.approx(4)
    assert np.allclose(worst.patches.places[worst.patches.evidence.argmax()] + 0.5, np.add(corner, side / 2), atol=1.5)
    assert judged(scores).verdict == "malignant"


def test_slivers_at_the_tissues_edge_are_outvoted_by_whole_patches():
    picture, shares = np.full((18, 18), -1.0), np.ones((18, 18))
    picture[:, -2:], shares[:, -2:] = 5, 0.2
    assert max(field.evidence for field in scanned(picture, shares)) < 0


def test_unfamiliar_tissue_lends_no_evidence_to_its_neighbors():
    scores = scanned(with_tumor(6, 6, 3, log_odds=30), unfamiliar=[(2, 2)])
    assert {round(field.evidence) for field in scores if not field.unfamiliar} == {-4}
    assert judged(scores).verdict == "indeterminate"


def test_an_image_of_one_field_keeps_its_own_score():
    (field,) = scanned(np.arange(9.0).reshape(3, 3), np.linspace(0.2, 1, 9).reshape(3, 3))
    assert field.evidence == field.log_odds


@settings(derandomize=True, deadline=None, max_examples=50)
@given(*(arrays(float, (6, 9), elements=st.floats(*ends)) for ends in ((-8, 8), (0, 8), (0.1, 1))))
def test_patches_that_turn_more_suspicious_never_lower_the_score(log_odds, rise, shares):
    before, after = (judged(scanned(picture, shares)).malignancy for picture in (log_odds, log_odds + rise))
    assert after >= before - 1e-9


def test_even_windows_are_drawn_on_the_lesion_and_keep_its_score():
    patches = with_tumor(6, 6, 4)
    windows = np.pad(patches, (1, 0), "edge")
    windows = (windows[:-1, :-1] + windows[1:, :-1] + windows[:-1, 1:] + windows[1:, 1:]) / 4
    drawn = centered(windows, np.array([2, 2]))
    assert np.array_equal(drawn > 0, patches > 0)
    assert drawn.max() == 4


def test_odd_windows_are_drawn_as_they_are():
    windows = np.array([[1.0, np.nan, -2], [3, 0, np.nan]])
    assert np.array_equal(centered(windows, np.array([3, 3])), windows, equal_nan=True)
