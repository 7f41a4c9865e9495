"""`histogate validate`, and what its bundle says afterwards."""

import json
import shutil
from dataclasses import replace

import pytest

from pipeline.analysis import Model
from pipeline.encoders.runtime import Runtime
from pipeline.errors import HistogateError
from pipeline.model.bundle import load_bundle
from pipeline.model.card import STARTER, read_card
from pipeline.synthetic.drawing import TISSUE
from pipeline.training.data.manifest import read_manifest
from pipeline.training.data.patients import digest_patients, refuse_training_patients
from tests.support.scores import FEATURES, validated
from tests.support.service import invoke

LENIENT = ("--miss-rate", "20%", "--false-alarm-rate", "0,2")


@pytest.fixture
def rows(model_dir):
    return read_manifest(model_dir.parent / "diagnosed/manifest.csv")


@pytest.fixture
def validate(tmp_path, model_dir):
    def run(rows, *options, out=tmp_path / "validated"):
        lines = "".join(f"{row.path},{row.label},{row.patient},{row.mpp}\n" for row in rows)
        (tmp_path / "slides.csv").write_text(f"path,label,patient,mpp\n{lines}")
        return invoke(
            "validate", tmp_path / "slides.csv", "--model", model_dir.parent / "trained", "--out", out, *options
        )

    return run


def test_too_few_patients_earn_nothing_and_learn_how_many_more(validate, rows, tmp_path):
    done = validate(rows[:8])
    assert "needs 45 more" in done.stderr
    assert "needs 15 more" in done.stderr
    analyzed = invoke(
        "analyze", rows[9].path, "--mpp", 2, "--model", tmp_path / "validated", "--tissue", TISSUE, "--json"
    )
    record = json.loads(analyzed.stdout)
    assert record["verdict"] == "indeterminate"
    assert record["validated"] is False
    assert "needs 45 more" in record["reason"]


def test_a_validated_model_answers_and_quotes_its_figures(validate, rows, tmp_path):
    assert validate(rows[:8], *LENIENT).exit_code == 0
    paths = [row.path for row in rows[8:10]]
    analyzed = invoke("analyze", *paths, "--mpp", 2, "--model", tmp_path / "validated", "--tissue", TISSUE, "--json")
    records = list(map(json.loads, analyzed.stdout.splitlines()))
    assert [record["verdict"] for record in records] == ["benign", "malignant"]
    assert records[0]["validated"] is True
    assert records[0]["validation"]["expected_miss_rate"] == 0.2


def test_the_page_shows_each_mistake_and_each_slide(validate, rows, tmp_path):
    validate([replace(rows[0], label="malignant"), *rows[1:]], *LENIENT)
    page = (tmp_path / "validated/validation.html").read_text()
    assert page.count("data:image/jpeg") == 1
    assert "Row 2: labeled malignant" in page
    for number in range(2, 20):
        assert f"<td>row {number}<" in page


def test_no_file_of_the_bundle_names_a_patient_or_a_slide(model_dir):
    content = b"".join(path.read_bytes() for path in model_dir.iterdir())
    assert [name for name in (b"synthetic-1", b"diagnosed", b".jpg") if name in content] == []


def test_a_patient_from_the_training_is_refused(validate, rows):
    with pytest.raises(HistogateError, match="row 3: the model was trained on this patient"):
        validate([rows[0], replace(rows[1], patient="Synthetic-3")])


@pytest.mark.parametrize(
    "trained_on", [None, digest_patients(["patient-0001"], b"")], ids=["format 1", "exported labels"]
)
def test_a_bundle_that_cannot_know_its_patients_says_so(rows, trained_on):
    assert "cannot check" in refuse_training_patients(
        rows, read_card(None).model_copy(update={"trained_on": trained_on})
    )


def test_one_slide_cannot_stand_for_two_patients(validate, rows):
    with pytest.raises(HistogateError, match="row 3: it is the same image as row 2"):
        validate([rows[0], replace(rows[0], patient="other")])


def test_unusable_rows_are_named_and_the_others_carry_on(validate, rows, model_dir, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(rows[0].path.read_bytes()[:400])
    field = read_manifest(model_dir.parent / "fields/manifest.csv")[0]
    done = validate([replace(rows[0], path=tmp_path / "cut.jpg"), replace(field, patient="new"), *rows[1:9]], *LENIENT)
    assert done.exit_code == 1
    assert "Left out row 2, cut.jpg" in done.stderr
    assert "It is a still image" in done.stderr
    assert read_card(tmp_path / "validated").validation.record.harmless_patients == 4


def test_another_model_is_never_overwritten(validate, rows, tmp_path):
    with pytest.raises(HistogateError, match="holds another model"):
        validate(rows, out=shutil.copytree(STARTER, tmp_path / "other"))


def test_a_validation_in_force_is_never_overwritten(validate, rows, model_dir, tmp_path):
    with pytest.raises(HistogateError, match="holds a validated model"):
        validate(rows, out=shutil.copytree(model_dir, tmp_path / "live"))


def test_empty_files_and_folders_are_left_out(validate, rows, tmp_path):
    (tmp_path / "a.svs").touch(), (tmp_path / "b.svs").touch(), (tmp_path / "c").mkdir()
    empty = [replace(row, path=tmp_path / name) for row, name in zip(rows, ("a.svs", "b.svs", "c"), strict=False)]
    assert validate([*empty, *rows[3:5]]).stderr.count("Left out") == 3


@pytest.mark.parametrize("rate", ["2", "0", "nan", "60%", "two"])
def test_a_rate_that_cannot_be_meant_is_refused(validate, rows, rate):
    assert "such as 2% or 0.02" in validate(rows, "--miss-rate", rate).stderr


def test_validation_changes_the_identity_and_not_the_classifier(model_dir):
    before, after = load_bundle(model_dir.parent / "trained"), load_bundle(model_dir)
    assert before.identity != after.identity
    assert (before.heads.classifier.weights == after.heads.classifier.weights).all()


@pytest.mark.parametrize(("setting", "precision"), [("auto", "int8"), ("float32", "float32")])
def test_a_model_runs_in_the_precision_of_its_validation_unless_told_otherwise(tmp_path, weights, setting, precision):
    validation = validated().validation.model_copy(
        update={"features": FEATURES.model_copy(update={"precision": "int8"})}
    )
    folder = shutil.copytree(STARTER, tmp_path / "model")
    (folder / "card.json").write_text(read_card(None).model_copy(update={"validation": validation}).model_dump_json())
    assert Model(folder, Runtime(precision=setting)).features.precision == precision


def test_a_bundle_of_format_1_loads_with_its_thresholds():
    stored, card = json.loads((STARTER / "card.json").read_text()), read_card(STARTER)
    assert stored["format_version"] == 1
    assert card.limits.model_dump(exclude_none=True).items() <= stored["limits"].items()
    assert card.validation is None
