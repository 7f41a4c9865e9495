"""Thresholds keep their rates, and small counts get honest intervals."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from pipeline.decision.assessment import assess
from pipeline.findings import Flaws, Judgment, Verdict
from pipeline.model.card import Label, Thresholds
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.metrics import Trial, intervals
from pipeline.training.measuring.outcome import Terms, ThresholdTest
from pipeline.training.measuring.thresholds import Ranks, Rates, earned_ranks, rate_upper_bound, thresholds_at
from tests.support.scores import FEATURES, UNVALIDATED, fields

LABS = 4000


def trial(patient, label, log_odds):
    row = Row(f"{patient} at {log_odds}", Path(), Label(label), str(patient))
    return Trial(
        row, assess(fields(5, log_odds=float(log_odds)), UNVALIDATED, Flaws()), Judgment(), is_whole_slide=True
    )


def cohort(cancer, harmless):
    return [trial(f"c{number}", "malignant", odds) for number, odds in enumerate(cancer)] + [
        trial(f"h{number}", "benign", odds) for number, odds in enumerate(harmless)
    ]


def outcome(trials, rates=None, unread=None):
    return ThresholdTest(UNVALIDATED, Terms("breast", FEATURES, rates or Rates())).run(trials, unread or {})


@pytest.mark.parametrize(("cancer_count", "harmless_count"), [(49, 19), (60, 30), (149, 100)])
def test_simulated_labs_keep_their_rates(cancer_count, harmless_count):
    """Scores are normal, so each lab's true rates are known exactly. They overlap, so the thresholds seldom cross."""
    random, ranks = np.random.default_rng(0), Rates().ranks(cancer_count, harmless_count)
    labs = [
        thresholds_at(ranks, random.normal(1, 1, cancer_count).tolist(), random.normal(0, 1, harmless_count).tolist())
        for _ in range(LABS)
    ]
    misses = norm.cdf([lab.benign_below for lab in labs], 1)
    false_alarms = norm.sf([lab.malignant_above for lab in labs])
    assert 0.015 < misses.mean() < 0.021
    assert 0.03 < false_alarms.mean() < 0.052
    assert np.mean(misses <= rate_upper_bound(ranks.cancer, cancer_count)) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(
    ("counts", "ranks", "words"),
    [
        ((48, 19), (0, 1), "takes 49 patients with cancer, and validation had 48, so it needs 1 more"),
        ((49, 7), (1, 0), "12 more"),
    ],
)
def test_a_side_with_too_few_patients_has_no_threshold(counts, ranks, words):
    assert Rates().ranks(*counts) == ranks
    assert words in Rates().shortfall(*counts)


def test_the_smallest_sufficient_counts_have_no_shortfall():
    assert Rates().shortfall(49, 19) is None


def test_thresholds_that_cross_meet_in_the_middle():
    assert thresholds_at(Ranks(1, 1), [0.75, 0.9], [0.1, 0.25]) == Thresholds(benign_below=0.5, malignant_above=0.5)


def test_models_that_guess_seldom_earn_a_verdict():
    random = np.random.default_rng(0)
    earned = [earned_ranks(random.random(49).tolist(), random.random(19).tolist(), Rates())[0] for _ in range(400)]
    assert np.mean([any(ranks) for ranks in earned]) < 0.05


@pytest.mark.parametrize("harmless", [[0] * 19, [3] * 19], ids=["constant", "reversed"])
def test_a_model_no_better_than_chance_gets_no_thresholds(harmless):
    validation = outcome(cohort([0] * 49, harmless)).validation
    assert validation.thresholds == Thresholds()
    assert "better than chance" in validation.shortfall


@pytest.mark.parametrize(("cancer", "words"), [([3, 4, 5], "1 more patients with cancer and 1 more"), ([], "4 more")])
def test_too_few_patients_to_rule_out_luck_are_told_so(cancer, words):
    validation = outcome(cohort(cancer, [-3, -4, -5]), Rates(0.3, 0.3)).validation
    assert validation.thresholds == Thresholds()
    assert words in validation.shortfall


def test_a_patient_counts_once_by_their_worst_slide():
    trials = cohort(np.linspace(2, 6, 49), np.linspace(-6, -2, 19))
    extra = [trial("c0", label, -9 - number) for number, label in enumerate(["malignant", "normal"] * 20)]
    assert outcome(trials + extra).validation == outcome(trials).validation


def test_the_patient_who_set_a_threshold_shows_as_its_mistake():
    found = outcome(cohort([-5, *np.linspace(2, 6, 48)], [*np.linspace(-6, -2, 18), 7]))
    assert {slide.row.patient for _, slide in found.slides() if slide.has_wrong_verdict} == {"c0", "h18"}
    assert found.figures["miss_rate"].value == 1 / 49
    assert found.validation.record.expected_miss_rate == 0.02
    assert found.validation.record.miss_rate_upper_bound == pytest.approx(1 - 0.05 ** (1 / 49))


def test_predictive_values_follow_the_stated_prevalence():
    figures = outcome(cohort([-5, *np.linspace(2, 6, 98)], [*np.linspace(-6, -2, 38), 7])).figures
    hits, alarms = 0.1 * figures["sensitivity"].value, 0.9 * figures["false_alarm_rate"].value
    assert alarms == pytest.approx(0.9 / 39)
    assert figures["positive_predictive_value"].value == pytest.approx(hits / (hits + alarms))


def test_a_patient_whose_cancer_could_not_be_read_does_not_count_as_harmless():
    lost = trial("h0", "malignant", 0).row
    found = outcome(cohort([3] * 9, [-3] * 9), unread={lost: "Cut short."})
    assert found.validation.record.harmless_patients == 8


def test_two_right_slides_prove_little():
    trials = cohort([4], [-4])
    right = [one._replace(found=Judgment(Verdict(one.row.label))) for one in trials]
    found = intervals(right)
    assert found["image_accuracy"] == pytest.approx((0.158, 1), abs=0.001)
    assert found["auc"] == pytest.approx((0.025, 1))
    for low, high in found.values():
        assert high - low > 0.8
