"""Training and validating from diagnosed slides' measurements alone."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from pipeline.analysis import assess_fields
from pipeline.decision.mandate import mandate_for_slide, mandate_for_still
from pipeline.decision.verdict import judge
from pipeline.errors import TrainingError, UnreadableError
from pipeline.features.examination import Measurements
from pipeline.model.bundle import load_bundle
from pipeline.model.card import PRESETS, Description, Thresholds, VerdictRule
from pipeline.training.data.examples import Example
from pipeline.training.measuring.outcome import Terms
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.slides import kernel
from pipeline.training.slides.training import SlideTraining
from pipeline.training.slides.validating import SlideValidation
from pipeline.training.slides.windows import pool_windows
from tests.support.measurements import diagnosed, measurements
from tests.support.scores import FEATURES

TERMS = Terms("colon", FEATURES, Rates(miss=0.1, false_alarm=0.1))
TRAINING = SlideTraining(PRESETS["default"], Description(name="test", training_data="noise"), None, TERMS)
NEW = range(1000, 1040)


@pytest.fixture(autouse=True, scope="module")
def few_landmarks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "LANDMARKS", 80)
        yield


def cohort(count, tumor=2.5, first=0, **looks):
    """Every other patient has a tumor, in a ninth of their slide."""
    return [
        diagnosed(seed, "malignant" if seed % 2 else "benign", measurements(seed, tumor * (seed % 2), **looks))
        for seed in range(first, first + count)
    ]


def described(slides, **columns):
    """Each column is a function of the slide's number."""
    return [
        replace(slide, row=replace(slide.row, **{name: of(number) for name, of in columns.items()}))
        for number, slide in enumerate(slides)
    ]


def share_called(verdict, folder, tumor, **looks):
    bundle = load_bundle(folder)
    card, heads = bundle.card, bundle.heads
    mandate = mandate_for_slide(card, heads.classifier, "colon", FEATURES)
    slides = [measurements(seed, tumor, **looks) for seed in NEW]
    found = [judge(assess_fields(one.fields, one.flaws, card, heads)[0], mandate, card.rule) for one in slides]
    return np.mean([one.verdict == verdict for one in found])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    TRAINING.run(cohort(40), folder)
    return folder


@pytest.mark.parametrize(("verdict", "tumor"), [("malignant", 2.5), ("benign", 0)])
def test_the_model_comes_out_validated_and_answers_new_patients(trained, verdict, tumor):
    assert share_called(verdict, trained, tumor) >= 0.75


def test_the_worst_field_is_the_tumor(trained):
    bundle, slide = load_bundle(trained), measurements(999, 2.5)
    _, scores = assess_fields(slide.fields, slide.flaws, bundle.card, bundle.heads)
    assert max(scores, key=lambda score: score.evidence).cell == (0, 0)


def test_training_pools_windows_as_analysis_does(trained):
    bundle, slide = load_bundle(trained), measurements(999)
    heads = replace(bundle.heads, unlike_colors=None, unlike_training=None)
    _, scores = assess_fields(slide.fields, slide.flaws, bundle.card, heads)
    windows = pool_windows(slide.fields, None, bundle.card.rule, 1000)
    analyzed = np.concatenate([score.patches.evidence for score in scores])
    np.testing.assert_allclose(heads.classifier.decide(windows.features)[:, 0], analyzed, atol=0.02)


def test_a_small_tumor_survives_the_thinning_of_a_large_slide():
    windows = pool_windows(measurements(0, 2.5, side=12).fields, None, VerdictRule(window_patches=2), 10)
    assert windows.features[:, :4].mean(axis=1).max() > 2


def test_slides_alone_earn_no_verdict_on_still_images(trained):
    bundle = load_bundle(trained)
    assert mandate_for_still(bundle.card, bundle.heads.classifier, "colon").thresholds == Thresholds()


def test_labeled_fields_beside_slides_earn_verdicts_on_still_images(tmp_path):
    stills = [Example(slide.row, [slide.load().fields]) for slide in cohort(20, first=100, side=1)]
    TRAINING.run(cohort(20), tmp_path, stills=stills)
    assert load_bundle(tmp_path).card.limits.benign_below > 0


def test_fields_that_the_model_cannot_tell_apart_earn_no_verdict_on_still_images(tmp_path):
    stills = [Example(slide.row, [slide.load().fields]) for slide in cohort(20, tumor=0, first=100, side=1)]
    TRAINING.run(cohort(20), tmp_path, stills=stills)
    assert load_bundle(tmp_path).card.limits.benign_below == 0


def test_a_cases_other_slides_do_not_teach_that_harmless_tissue_is_malignant(tmp_path):
    without = [
        diagnosed(patient, "malignant", measurements(100 * copy + patient))
        for patient in range(1, 40, 2)
        for copy in (1, 2, 3)
    ]
    outcome = TRAINING.run([*cohort(40), *without], tmp_path)
    assert share_called("benign", tmp_path, 0) >= 0.75
    assert max(one.score for one in outcome.patients if not one.has_cancer) < 0.5
    assert sum(one.is_malignant for one in outcome.mistakes()) == 4 * outcome.validation.record.cancers_called_benign


def test_outlines_say_which_of_two_differences_is_the_tumor(tmp_path):
    """Every cancer patient also has inflammation, which is the stronger sign."""
    shares = np.zeros((9, 9))
    shares[:3, :3] = 1

    def inflamed(slide):
        slide.fields[-1].features[:, 4:8] += 4
        return slide

    slides = cohort(30)
    slides[1::2] = [replace(slide, tumor_shares=shares) for slide in slides[1::2] if inflamed(slide.load())]
    TRAINING.run(slides, tmp_path)
    classifier = load_bundle(tmp_path).heads.classifier
    tumor, *_, inflammation = inflamed(measurements(999, 2.5)).fields
    assert classifier.decide(tumor.pooled()[None]) > 0 > classifier.decide(inflammation.pooled()[None])


def test_a_weak_model_says_so_and_gives_no_verdict(tmp_path):
    TRAINING.run(cohort(40, tumor=0.2), tmp_path)
    assert load_bundle(tmp_path).card.validation.thresholds == Thresholds()
    assert "too weak to give verdicts" in (tmp_path / "validation.html").read_text()


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("scanner", {"scanner": lambda number: "AB"[number % 2]}),
        ("date", {"day": lambda number: date(2020 + number % 2, 1, 1) + timedelta(number)}),
    ],
)
def test_a_model_that_may_have_learned_the_batch_says_so_and_gives_no_verdict(tmp_path, name, columns):
    TRAINING.run(described(cohort(30), **columns), tmp_path)
    card = load_bundle(tmp_path).card
    assert f"the {name} alone predicts the label for 100%" in card.caveats[-1]
    assert card.caveats[-1] in (tmp_path / "validation.html").read_text()
    assert card.validation.thresholds == Thresholds()


def test_a_model_that_tells_slides_of_one_scanner_apart_keeps_its_verdicts(tmp_path):
    outcome = TRAINING.run(described(cohort(40), scanner=lambda number: "AB"[(number + (number < 8)) % 2]), tmp_path)
    assert "the scanner alone predicts the label for 80%" in outcome.warnings[0]
    assert outcome.validation.shortfall is None


def test_scanners_and_dates_that_say_nothing_raise_no_warning(trained, tmp_path):
    columns = {"scanner": lambda number: "AB"[number // 2 % 2], "day": lambda number: date(2026, 1, 1 + number // 2)}
    slides = described(cohort(40, first=100), **columns)
    assert SlideValidation(load_bundle(trained), TERMS).run(slides, tmp_path).warnings == ()


def test_unusable_slides_are_listed(tmp_path):
    def damaged():
        raise UnreadableError("Damaged.")

    slides = cohort(14)
    slides[0] = replace(slides[0], load=damaged)
    slides[1] = replace(slides[1], load=lambda: Measurements([], slides[2].load().flaws))
    assert TRAINING.run(slides, tmp_path).left_out == {slides[0].row: "Damaged.", slides[1].row: "No tissue was found."}


def test_too_few_patients_are_refused(tmp_path):
    with pytest.raises(TrainingError, match="3 with cancer and 4 without"):
        TRAINING.run(cohort(7), tmp_path)


@pytest.fixture(scope="module")
def at_another_lab(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("validated")
    SlideValidation(load_bundle(trained), TERMS).run(cohort(40, first=100, color=30), folder)
    return folder


@pytest.mark.parametrize("color", [30, 0], ids=["the new lab's", "the first lab's"])
@pytest.mark.parametrize(("verdict", "tumor"), [("malignant", 2.5), ("benign", 0)])
def test_validation_makes_another_labs_colors_familiar_too(at_another_lab, verdict, tumor, color):
    assert share_called(verdict, at_another_lab, tumor, color=color) >= 0.7


def test_a_third_labs_colors_stay_unfamiliar(at_another_lab):
    assert share_called("indeterminate", at_another_lab, 2.5, color=-30) == 1


def test_a_second_validation_is_not_flattered_by_what_the_first_learned_from_its_slides(trained, tmp_path):
    slides = cohort(30, first=100)
    for number, slide in enumerate(slides[:6]):
        for field in slide.load().fields:
            field.palette[number] += 30
            field.features[:, 5 + number] += 3
    first = SlideValidation(load_bundle(trained), TERMS).run(slides, tmp_path / "first")
    second = SlideValidation(load_bundle(tmp_path / "first"), TERMS).run(slides, tmp_path / "second")
    assert second.validation.record == first.validation.record


def test_a_model_that_may_have_learned_the_batch_gives_no_verdict_on_still_images(tmp_path):
    stills = [Example(slide.row, [slide.load().fields]) for slide in cohort(20, first=100, side=1)]
    TRAINING.run(described(cohort(20), scanner=lambda number: "AB"[number % 2]), tmp_path, stills=stills)
    bundle = load_bundle(tmp_path)
    assert mandate_for_still(bundle.card, bundle.heads.classifier, "colon").thresholds == Thresholds()


@pytest.fixture(scope="module")
def confounded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("confounded")
    TRAINING.run(described(cohort(20), scanner=lambda number: "AB"[number % 2]), folder)
    return folder


@pytest.mark.parametrize(
    ("model", "scanners", "earns_verdicts"),
    [("confounded", "AB", False), ("confounded", "AABB", True), ("trained", "AB", True)],
)
def test_validation_on_the_same_batches_does_not_clear_a_model_that_may_have_learned_them(
    request, tmp_path, model, scanners, earns_verdicts
):
    slides = described(cohort(20, first=100), scanner=lambda number: scanners[number % len(scanners)])
    outcome = SlideValidation(load_bundle(request.getfixturevalue(model)), TERMS).run(slides, tmp_path)
    assert (outcome.validation.thresholds != Thresholds()) == earns_verdicts
