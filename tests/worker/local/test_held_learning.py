"""One command trains or validates from what the service holds."""

import json
from dataclasses import replace

import pytest

from pipeline.errors import HistogateError
from pipeline.model.bundle import load_bundle
from tests.support.diagnoses import import_rows
from tests.support.held import hold
from tests.support.measurements import measurements
from tests.support.service import Service
from worker.local.held.methods import methods_of
from worker.local.held.slides import LeftOut

RATES = ("--miss-rate", "20%", "--false-alarm-rate", "20%")
# The starter lends only its recipe, so no encoder is opened.
KEY = methods_of(load_bundle(None))[0].key


def drawn(patient):
    """With as many patches to a field as the starter has."""
    measured = measurements(patient, 4 * (patient % 2), side=4)
    fields = [field.only((field.places < 2).all(axis=1)) for field in measured.fields]
    return replace(measured, fields=[replace(field, patch_grid=(2, 2), unfiltered_weight=4) for field in fields])


def fill(lab, patients, key=KEY, **result):
    """Odd patients have cancer."""
    for patient in patients:
        hold(lab.context, drawn(patient), key, f"P{patient}", f"A{patient}", **result)
    import_rows(lab, *(f"A{patient},,{'malignant' if patient % 2 else 'benign'}" for patient in patients))


def learn(lab, command, name, *options):
    return lab.run(command, "--from-service", "--tissue", "colon", "--out", lab.folder / name, *RATES, *options)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A service without a model for the colon, the first training, and its bundle."""
    lab = Service(tmp_path_factory.mktemp("held") / "lab")
    fill(lab, range(16))
    fill(lab, [100], key="another")
    fill(lab, [101])
    lab.context.spool.remove([lab.rows("slide_features")[-1].file_name])
    yield lab, learn(lab, "train", "first"), lab.folder / "first"
    lab.close()


@pytest.fixture
def lab(tmp_path):
    lab = Service(tmp_path / "lab")
    yield lab
    lab.close()


def test_the_model_comes_out_validated_for_the_tissue(first):
    validation = load_bundle(first[2]).card.validation
    assert (validation.tissue, validation.record.cancer_patients) == ("colon", 8)
    assert validation.figures["auc"] > 0.9
    assert first[1].exit_code == 0


@pytest.mark.parametrize("reason", [LeftOut.OTHER_FEATURES, "The file of its features is missing or damaged."])
def test_what_was_left_out_is_counted(first, reason):
    assert f"Left out 1 slide: {reason}" in first[1].stderr


def test_the_new_model_makes_the_features_that_it_learned_from(first):
    assert methods_of(load_bundle(first[2]))[0].key == KEY


def test_a_bundle_is_not_overwritten_unasked(first):
    with pytest.raises(HistogateError, match="add --replace"):
        learn(first[0], "train", "first")


def test_the_comparison_leaves_out_the_patients_that_the_model_in_use_knows(first, lab):
    lab.configure(model=str(first[2]))
    fill(lab, range(10, 26))
    shown = learn(lab, "train", "second").stdout
    assert "on the same 5 patients with cancer and 5 without" in shown
    assert "6 patients are not compared, because first@" in shown


def test_validation_takes_only_other_patients_and_compares_with_stored_results(first, lab):
    fill(lab, range(12, 32), model="old@1", malignancy=0.5, familiar=True, verdict="benign")
    found = json.loads(learn(lab, "validate", "checked", "--model", first[2], "--json").stdout)
    assert found["left_out"] == {LeftOut.TRAINED_ON: 4}
    assert found["comparison"]["in_use"]["cancers_called_benign"] == 8
    assert found["comparison"]["in_use"]["auc"] == 0.5
    assert found["comparison"]["new"]["auc"] > 0.9


def test_several_processes_give_the_same_model(first, monkeypatch):
    monkeypatch.setattr("pipeline.training.slides.trials.MIN_SLIDES_PER_PROCESS", 1)
    first[0].configure(threads=2)
    learn(first[0], "train", "parallel", "--name", "first")
    assert load_bundle(first[0].folder / "parallel").card == load_bundle(first[2]).card


def test_features_of_a_model_that_is_not_at_hand_say_so(lab):
    fill(lab, [0], key="another")
    with pytest.raises(HistogateError, match="Give the bundle that the service ran with as --model"):
        learn(lab, "train", "model")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either a manifest or --from-service"),
        (["--from-service", "--preset", "paper"], "--preset cannot go with --from-service"),
        (["manifest.csv", "--include-unstated"], "--include-unstated needs --from-service"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(first, words, message):
    assert message in first[0].run("train", "--out", "unused", *words).stderr
