"""Training and validating from diagnosed slides' measurements alone."""

import pytest

from pipeline.model.card import PRESETS, Description
from pipeline.training.measuring.outcome import Terms
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.slides.training import SlideTraining
from tests.support.measurements import diagnosed, measurements
from tests.support.scores import FEATURES

TERMS = Terms("colon", FEATURES, Rates(miss=0.1, false_alarm=0.1))
TRAINING = SlideTraining(PRESETS["default"], Description(name="test", training_data="noise"), None, TERMS)


def cohort(count, tumor=3.0, first=0, **looks):
    """Every other patient has a tumor, in a ninth of their slide."""
    return [
        diagnosed(seed, "malignant" if seed % 2 else "benign", measurements(seed, tumor * (seed % 2), **looks))
        for seed in range(first, first + count)
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return folder, TRAINING.run(cohort(40), folder)


def test_the_model_comes_out_validated(trained):
    assert trained[1].validation.shortfall is None
