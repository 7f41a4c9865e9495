from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pipeline.analysis import assess_fields
from pipeline.errors import TrainingError
from pipeline.findings import Flaws
from pipeline.model.bundle import load_heads, save_heads
from pipeline.model.card import PRESETS, Description, Label
from pipeline.training.data.examples import Example
from pipeline.training.data.manifest import Row
from pipeline.training.fitting.travel import fit_travel_model
from tests.support.measurements import measurements

# Each look shifts some of the drawn features. An ulcer shares half of a tumor's.
TUMOR, ULCER, OTHER_ORGAN = [0, 1, 2, 3], [0, 1, 4], [8, 9]
DESCRIPTION = Description(name="test", training_data="noise")


def example(seed, label, look=(), side=1):
    shift = np.isin(np.arange(16), look).astype(np.float32)
    fields = [replace(field, features=field.features + shift) for field in measurements(seed, side=side).fields]
    return Example(Row("", Path(), Label(label), str(seed)), [fields], is_whole_slide=side > 1)


STILLS = [example(seed, *(("malignant", TUMOR) if seed % 2 else ("benign",))) for seed in range(60)]
SLIDES = [example(seed, "benign", ULCER, side=3) for seed in range(100, 104)]
OTHERS = [example(seed, "benign", OTHER_ORGAN, side=2) for seed in range(200, 204)]


def fit(examples, others=()):
    return fit_travel_model(examples, others, PRESETS["travel"], DESCRIPTION, None)


def assessed(one, model):
    return assess_fields(one.views[0], Flaws(), *model, is_still=not one.is_whole_slide)[0]


@pytest.fixture(scope="module")
def model():
    return fit(STILLS + SLIDES, OTHERS)


@pytest.mark.parametrize("side", [1, 3])
def test_a_new_tumor_scores_high(model, side):
    assert assessed(example(300, "malignant", TUMOR, side), model).malignancy > 0.5


def test_harmless_slides_teach_what_the_stills_lack(model):
    ulcer = example(301, "benign", ULCER, side=3)
    assert assessed(ulcer, model).malignancy < 0.5 < assessed(ulcer, fit(STILLS)).malignancy


def test_slides_weigh_less_for_stills(model):
    ulcer = example(301, "benign", ULCER)
    assert assessed(ulcer, model).malignancy > assessed(replace(ulcer, is_whole_slide=True), model).malignancy


@pytest.mark.parametrize(("is_whole_slide", "familiar"), [(False, False), (True, True)])
def test_the_organ_check_refuses_stills_alone(model, is_whole_slide, familiar):
    card, heads = model
    other = replace(example(302, "benign", OTHER_ORGAN), is_whole_slide=is_whole_slide)
    assert assessed(other, (card, replace(heads, unlike_training=None, unlike_colors=None))).familiar is familiar


def test_meaningless_labels_give_a_blank_classifier():
    _, heads = fit([example(seed, "malignant" if seed % 2 else "benign") for seed in range(20)])
    assert heads.classifier.is_blank


def test_linear_heads_score_the_same_once_saved(model, tmp_path):
    save_heads(tmp_path / "heads.npz", model[1])
    assert assessed(STILLS[1], (model[0], load_heads(tmp_path / "heads.npz"))) == assessed(STILLS[1], model)


def test_stills_of_one_class_are_refused():
    with pytest.raises(TrainingError, match="needs still images"):
        fit(STILLS[1::2] + SLIDES)


def test_a_recipe_that_does_not_travel_is_stored_as_before():
    assert "travel" not in PRESETS["default"].model_dump_json()
