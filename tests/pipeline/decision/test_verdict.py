"""A verdict is earned, and benign is proven."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.decision.assessment import assess
from pipeline.decision.mandate import Mandate, mandate_for_still
from pipeline.decision.reasons import Unfamiliarity
from pipeline.decision.verdict import judge
from pipeline.errors import ComputationError
from pipeline.findings import Flaws
from pipeline.model.card import Thresholds
from tests.support.scores import CLASSIFIER, FEATURES, UNVALIDATED, fields, judged, validated

TUMOR = {0: {"log_odds": 4.0}}
INVASIVE, IN_SITU = {"normal": -1, "in situ": 0, "invasive": 1}, {"normal": -1, "in situ": 1, "invasive": 0}
SEEDED = settings(derandomize=True, deadline=None)
LOG_ODDS = st.lists(st.floats(-12, 12), min_size=1, max_size=60)
# Any pair that validation could set.
CARDS = st.lists(st.floats(0, 1), min_size=2, max_size=2).map(lambda pair: validated(*sorted(pair)))


def slide_of(log_odds, special=None):
    own = {index: {"log_odds": odds} | (special or {}).get(index, {}) for index, odds in enumerate(log_odds)}
    return fields(len(log_odds), own)


@pytest.mark.parametrize("count", [3, 300, 4000])
@pytest.mark.parametrize(("special", "verdict"), [({}, "benign"), (TUMOR, "malignant")])
def test_a_slide_of_any_size_follows_its_worst_field(count, special, verdict):
    assert judged(fields(count, special)).verdict == verdict


@pytest.mark.parametrize("special", [{}, TUMOR])
def test_without_validation_a_slide_gets_its_score_and_the_next_step(special):
    judgment = judged(fields(30, special), UNVALIDATED)
    assert judgment.verdict == "indeterminate"
    assert judgment.validated is False
    assert "histogate validate" in judgment.reason
    assert judgment.malignancy == pytest.approx(0.982 if special else 0.018, abs=0.001)


@pytest.mark.parametrize("card", [UNVALIDATED, validated()], ids=["unvalidated", "validated"])
@pytest.mark.parametrize(("tissue", "words"), [(None, "--tissue"), ("stomach", "another tissue")])
def test_a_slide_not_known_to_be_the_models_tissue_gets_no_verdict_and_no_score(card, tissue, words):
    judgment = judged(fields(30, TUMOR, subtype_scores=INVASIVE), card, tissue)
    assert judgment.verdict == "indeterminate"
    assert judgment.validated is False
    assert {judgment.malignancy, judgment.subtype, judgment.anomalous, judgment.anomaly_score} == {None}
    assert words in judgment.reason


@pytest.mark.parametrize(("tissue", "verdict"), [("Colon", "malignant"), ("breast", "indeterminate")])
def test_the_tissue_of_the_validation_counts_and_not_that_of_the_training(tissue, verdict):
    assert judged(fields(30, TUMOR), validated(tissue="colon"), tissue).verdict == verdict


@pytest.mark.parametrize(
    "change", [{"precision": "int8"}, {"encoder": "dino@1"}, {"preprocessing_version": 99}, {"quality_version": 99}]
)
def test_features_made_in_another_way_give_no_verdict(change):
    judgment = judged(fields(30, TUMOR), features=FEATURES.model_copy(update=change))
    assert judgment.verdict == "indeterminate"
    assert judgment.validated is False
    assert "histogate validate" in judgment.reason


def test_a_model_trained_with_other_preprocessing_gives_no_verdict_on_a_still_image():
    card = UNVALIDATED.model_copy(update={"preprocessing_version": 1})
    assert mandate_for_still(card, CLASSIFIER, None).thresholds == Thresholds()


@pytest.mark.parametrize(("thresholds", "special"), [((None, 0.9), {}), ((0.6, None), TUMOR)])
def test_a_verdict_without_its_threshold_is_never_given(thresholds, special):
    judgment = judged(fields(30, special), validated(*thresholds, shortfall="It needs 3 more."))
    assert judgment.verdict == "indeterminate"
    assert "It needs 3 more." in judgment.reason


@pytest.mark.parametrize(("log_odds", "subtype"), [(-4.0, "normal"), (1.0, None), (4.0, "invasive")])
def test_a_subtype_goes_only_with_a_verdict(log_odds, subtype):
    assert judged(fields(300, {0: {"log_odds": log_odds}}, subtype_scores=INVASIVE)).subtype == subtype


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        (fields(300, {index: {"log_odds": 2.0} for index in range(149)}), "suspicious"),
        (fields(100, {index: {"unfamiliar": Unfamiliarity.TEXTURE} for index in range(29)}), "29% of the tissue"),
        (fields(30, {0: {"log_odds": 9.0, "unfamiliar": Unfamiliarity.TEXTURE}}), "needs review"),
        (fields(30, {0: {"log_odds": 9.0, "unfamiliar": Unfamiliarity.SPOILED}}), "needs review"),
        (fields(30, {0: {"anomaly": 9}}), "unlike normal"),
        (fields(30, {0: {"unread_mm2": 0.001}}), "could not be read"),
    ],
)
def test_doubt_gives_neither_verdict_however_lenient_the_thresholds(scores, words):
    judgment = judged(scores, validated(0.99, 0.99))
    assert judgment.verdict == "indeterminate"
    assert words in judgment.reason


@pytest.mark.parametrize(
    ("flaws", "words"),
    [
        ({"inked_mm2": 1e-9}, "Ink"),
        ({"artifact_mm2": 3.0}, "14% of the tissue is blurred"),
        ({"artifact_mm2": 0.4, "largest_artifact_mm2": 0.4}, "0.4 mm² of tissue is blurred"),
        ({"needs_rescan": True}, "Scan it again"),
        ({"is_focus_unknown": True}, "prove that it is in focus"),
        ({"looks_like_he": False}, "does not look like H&E"),
    ],
)
def test_a_flaw_of_the_scan_rules_out_benign(flaws, words):
    judgment = judged(fields(30), validated(0.99, 0.99), **flaws)
    assert judgment.verdict == "indeterminate"
    assert words in judgment.reason


def test_another_stain_gets_no_score_from_an_h_and_e_model():
    assert judged(fields(30, TUMOR), looks_like_he=False).malignancy is None


def test_a_model_for_another_stain_judges_that_stain():
    card = validated().model_copy(update={"stain": "PAS"})
    assert judged(fields(30, TUMOR), card, looks_like_he=False).verdict == "malignant"


def test_a_few_small_artifacts_still_allow_benign():
    assert judged(fields(300), artifact_mm2=0.25, largest_artifact_mm2=0.083).verdict == "benign"


def test_the_subtype_comes_from_all_the_suspicious_tissue():
    tumor = {index: {"log_odds": 4.0, "subtype_scores": INVASIVE} for index in range(1, 6)}
    scores = fields(300, tumor | {0: {"log_odds": 6.0}}, subtype_scores=IN_SITU)
    assert judged(scores).subtype == "invasive"


def test_a_missing_part_rules_out_benign():
    assert "2 of its 3 parts" in judged(fields(30), missing="The level has 2 of its 3 parts.").reason


def test_an_unfamiliar_slide_keeps_its_scores_to_itself():
    judgment = judged(fields(30, unfamiliar=Unfamiliarity.SPOILED, subtype_scores=INVASIVE))
    assert {judgment.malignancy, judgment.subtype, judgment.anomalous, judgment.anomaly_score} == {None}


def test_the_anomaly_check_allows_for_area():
    assert [judged(fields(count, {0: {"anomaly": 3}})).anomalous for count in (1, 300)] == [True, False]


@SEEDED
@given(LOG_ODDS, LOG_ODDS, st.floats(0, 10))
def test_more_suspicious_tissue_never_lowers_the_score(log_odds, added, rise):
    score = judged(slide_of(log_odds)).malignancy
    assert judged(slide_of(log_odds + added)).malignancy >= score
    assert judged(slide_of([log_odds[0] + rise, *log_odds[1:]])).malignancy >= score


@SEEDED
@given(
    LOG_ODDS,
    CARDS,
    st.one_of(
        st.fixed_dictionaries({"unread_mm2": st.floats(1e-9, 1)}),
        st.fixed_dictionaries(
            {"log_odds": st.floats(1.39, 40), "unfamiliar": st.sampled_from([None, Unfamiliarity.SPOILED])}
        ),
    ),
)
def test_unread_or_suspicious_tissue_never_ends_in_benign(log_odds, card, flaw):
    harmless = [odds - 24 for odds in log_odds]
    assert judged(slide_of(harmless, {0: flaw}), card).verdict != "benign"


@SEEDED
@given(
    LOG_ODDS,
    st.sampled_from(["log_odds", "anomaly", "hlac", "tissue_mm2", "unread_mm2", "fullness"]),
    st.sampled_from([math.nan, math.inf, -math.inf]),
)
def test_a_field_that_is_not_a_number_is_an_error(log_odds, name, number):
    with pytest.raises(ComputationError):
        judged(slide_of(log_odds, {len(log_odds) - 1: {name: number}}))


@pytest.mark.parametrize(
    "gap",
    [{name: missing} for name in ("malignancy", "unread_mm2", "inked_mm2") for missing in (None, math.nan)]
    + [{"anomalous": None}, {"familiar": None}, {"needs_rescan": None}, {"unjudged_share": math.nan}],
    ids=str,
)
def test_each_proof_of_benign_must_be_there(gap):
    whole, mandate = (
        assess(fields(30), UNVALIDATED, Flaws()),
        Mandate(Thresholds(benign_below=0.5, malignant_above=0.9)),
    )
    assert judge(whole, mandate, UNVALIDATED.rule).verdict == "benign"
    assert judge(replace(whole, **gap), mandate, UNVALIDATED.rule).verdict == "indeterminate"
