"""A slide's verdict follows its worst place, allows for its area, and leaves doubt to a reviewer."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.card import read_card
from pipeline.heads import Svm
from pipeline.scoring import BLURRED, UNLIKE_TEXTURE, FieldScore, Patches
from pipeline.verdict import judge
from pipeline.windows import scan_windows

STARTER = read_card(None)
LIMITS = {"benign_spread": 2, "benign_below": 0.2, "malignant_from": 0.8, "full_weight": 7.2}
CARD = STARTER.model_copy(update={"limits": STARTER.limits.model_copy(update=LIMITS)})


def fields(count, special=None, **changes):
    plain = {"tissue_mm2": 0.7, "unread_mm2": 0, "fullness": 1, "log_odds": -4, "anomaly": 0, "hlac": 0} | changes
    own = [plain | (special or {}).get(index, {}) for index in range(count)]
    return [FieldScore(divmod(index, 20), evidence=one["log_odds"], **one) for index, one in enumerate(own)]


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
        patches = Patches(np.array([3, 3]), places, shares[tuple(places.T)], inputs[:, None])
        (plain,) = fields(1, log_odds=inputs.mean(), unfamiliar=UNLIKE_TEXTURE if cell in unfamiliar else None)
        scores.append(replace(plain, cell=cell, patches=patches))
    return scan_windows(scores, CARD, PlainMean(*[None] * 5))


def with_tumor(row, column, side, log_odds=4.0):
    picture = np.full((18, 18), -4.0)
    picture[row : row + side, column : column + side] = log_odds
    return picture


@pytest.mark.parametrize("side", [3, 4])
@pytest.mark.parametrize("corner", [(6, 6), (7, 7), (8, 6), (5, 8), (0, 0), (14, 14)])
def test_a_lesion_counts_the_same_wherever_the_fields_borders_fall(corner, side):
    scores = scanned(with_tumor(*corner, side))
    worst = max(scores, key=lambda field: field.evidence)
    assert worst.evidence == pytest.approx(4 if side == 4 else 3.1)
    assert np.allclose((np.add(worst.cell, worst.peak)) * 3, np.add(corner, side / 2), atol=1.5)
    assert judge(scores, CARD).verdict == "malignant"


def test_slivers_at_the_tissues_edge_are_outvoted_by_whole_patches():
    picture, shares = np.full((18, 18), -1.0), np.ones((18, 18))
    picture[:, -2:], shares[:, -2:] = 5, 0.2
    assert max(field.evidence for field in scanned(picture, shares)) < 0


def test_unfamiliar_tissue_lends_no_evidence_to_its_neighbors():
    scores = scanned(with_tumor(6, 6, 3, log_odds=30), unfamiliar=[(2, 2)])
    assert {round(field.evidence) for field in scores if not field.unfamiliar} == {-4}
    assert judge(scores, CARD).verdict == "indeterminate"


def test_an_image_of_one_field_keeps_its_own_score():
    (field,) = scanned(np.arange(9.0).reshape(3, 3), np.linspace(0.2, 1, 9).reshape(3, 3))
    assert field.evidence == field.log_odds


def test_thresholds_allow_for_area():
    alarm = {0: {"log_odds": 1.8, "anomaly": 3}}
    alone, among_many = judge(fields(1, alarm), CARD), judge(fields(300, alarm), CARD)
    assert (alone.verdict, alone.anomalous) == ("malignant", True)
    assert (among_many.verdict, among_many.anomalous) == ("benign", False)


def test_no_area_explains_away_a_clear_tumor():
    assert judge(fields(4000, {0: {"log_odds": 4}}), CARD).verdict == "malignant"


@pytest.mark.parametrize(("log_odds", "subtype"), [(1, "normal"), (4, "invasive")])
def test_the_subtype_agrees_with_the_slides_score(log_odds, subtype):
    assert judge(fields(300, {0: {"log_odds": log_odds}}, subtypes=("normal", "invasive")), CARD).subtype == subtype


@pytest.mark.parametrize(
    "scores",
    [
        fields(30, log_odds=1.1),
        fields(4000, {0: {"log_odds": 2.5}}),
        fields(30, {index: {"log_odds": 9, "unfamiliar": UNLIKE_TEXTURE} for index in [0, 1]}),
        fields(30, {0: {"anomaly": 9}}),
        fields(30, {0: {"unread_mm2": 0.001}}),
        fields(30, {index: {"artifact_mm2": 0.7, "unfamiliar": BLURRED} for index in range(5)}),
        fields(1, log_odds=0.3),
    ],
    ids=["weak hints", "one doubtful field", "unfamiliar tumor", "anomalous", "unread", "blurred", "uncertain"],
)
def test_doubt_gives_neither_verdict(scores):
    judgment = judge(scores, CARD)
    assert (judgment.verdict, bool(judgment.reason)) == ("indeterminate", True)


def test_a_missing_part_rules_out_benign():
    assert "2 of its 3 parts" in judge(fields(30), CARD, "The level has 2 of its 3 parts.").reason
