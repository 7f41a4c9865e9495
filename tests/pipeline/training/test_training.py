import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from pipeline.analysis import Model, analyze
from pipeline.encoders.runtime import Runtime
from pipeline.errors import ModelError, TrainingError
from pipeline.model.bundle import load_bundle
from pipeline.model.card import PRESETS, STARTER, Description, Label, read_card
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from pipeline.synthetic.drawing import synthetic_field
from pipeline.training import train
from pipeline.training.data.manifest import Row, read_manifest
from pipeline.training.data.published import read_rows
from pipeline.training.fitting import fit, novelty
from pipeline.training.fitting.relevance import filter_tiles
from pipeline.training.fitting.svm import patient_folds
from pipeline.training.measuring.metrics import auc
from tests.support.service import invoke, json_lines
from worker.intake.files.inputs import open_one

RECIPE = PRESETS["default"].model_copy(update={"encoder": "pftas", "pca": 20})
TRAINING = train.Training(RECIPE, Description(name="test", training_data="drawings"), open_one, Runtime("cpu"))
CLEAN = "path,label,patient,mpp\na.png,normal,p1,0.5\nsub/b ü.png,malignant,p2,0.25\n"


@pytest.fixture
def rows(model_dir):
    return read_manifest(model_dir.parent / "fields/manifest.csv")[:60]


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.png", "sub/b ü.png"):
        (tmp_path / name).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        return [replace(row, where="") for row in read_manifest(tmp_path / "manifest.csv")]

    return read


def write_manifest(path, rows):
    lines = [f"{row.path},{row.label},{row.patient},{row.mpp},{row.subtype or ''}\n" for row in rows]
    path.write_text("path,label,patient,mpp,subtype\n" + "".join(lines))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("0.", "0,"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("0.5", '"0,5"').replace(",", " , ", 3),
        CLEAN.replace("path,label,patient", "Path,LABEL,Patient").replace("normal", "Normal").replace("p2", "P2"),
        "Fields of 2026, second batch\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("/", "\\").replace("\n", ";;\n"),
    ],
)
def test_manifests_from_spreadsheets_read_like_the_clean_one(manifest, text):
    assert manifest(text) == manifest(CLEAN)
    assert [(row.label, row.patient, row.mpp) for row in manifest(text)] == [
        ("normal", "p1", 0.5),
        ("malignant", "p2", 0.25),
    ]


@pytest.mark.parametrize(
    ("text", "encoding", "words"),
    [
        (CLEAN.replace("a.png", "gone.png"), "utf-8", "row 2: .*gone.png does not exist"),
        (CLEAN.replace("malignant", "cancer"), "utf-8", "row 3: the label 'cancer'"),
        (CLEAN.replace("p1", ""), "utf-8", "row 2: its patient is empty"),
        (CLEAN.replace("0.25", "0,25"), "utf-8", "row 3: it has more cells"),
        (CLEAN.replace("0.25", "20x"), "utf-8", "row 3: mpp '20x'"),
        (CLEAN.replace("patient", "case"), "utf-8", "It lacks patient"),
        (CLEAN, "utf-16", "CSV UTF-8"),
        (CLEAN, "cp1252", "CSV UTF-8"),
    ],
)
def test_a_bad_manifest_names_the_row_and_the_cause(manifest, text, encoding, words):
    with pytest.raises(TrainingError, match=words):
        manifest(text, encoding)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: [row for row in rows if row.label == "malignant"], "all malignant"),
        (lambda rows: rows[:36], r"Too few patients.*row \d+ on\) come from 3"),
        (
            lambda rows: [*rows, replace(rows[0], where="row 99", label=Label.MALIGNANT)],
            "row 99: it is the same image as row 2, which is labeled normal",
        ),
        (lambda rows: [*rows, replace(rows[0], where="row 99", patient="other")], "row 99: .* names another patient"),
        (lambda rows: [replace(rows[0], mpp=None), *rows[1:]], "row 2: the pixel size is unknown"),
        (lambda rows: [replace(row, subtype="same") for row in rows], "the subtype 'same' is malignant here"),
    ],
)
def test_data_that_cannot_give_a_model_is_refused(tmp_path, rows, change, words):
    with pytest.raises(TrainingError, match=words):
        TRAINING.run(change(rows), tmp_path)


@pytest.mark.parametrize("label", [Label.NORMAL, Label.BENIGN])
def test_a_harmless_slide_beside_fields_is_sampled(rows, lesion_slide, label):
    slide = Row("row 99", lesion_slide[0].parent, label, "other")
    assert len(TRAINING.measure([*rows, slide])[2][-1].views[0]) == 24


def test_training_is_repeatable_and_no_split_shares_a_patient(tmp_path, rows, monkeypatch):
    splits = []

    def watched(patients, strata):
        folds = patient_folds(patients, strata)
        splits.extend([{patients[index] for index in side} for side in fold] for fold in folds)
        return folds

    for module in (fit, novelty, train):
        monkeypatch.setattr(module, "patient_folds", watched)
    for name in "ab":
        card = TRAINING.run(rows, tmp_path / name).card
    assert load_bundle(tmp_path / "a").identity == load_bundle(tmp_path / "b").identity
    assert len(splits) > 100
    for fitted, tested in splits:
        assert not fitted & tested
    assert card.patients == {"malignant": 5, "normal": 5}
    assert card.mpp == 2.0
    assert card.cross_validation["auc"] > 0.95


@pytest.mark.parametrize("aggregation", ["pool", "sum", "vote"])
def test_labels_that_mean_nothing_give_no_verdicts(tmp_path, rows, aggregation):
    same_tissue = [row for row in rows if row.label == "normal"]
    shuffled = [
        replace(row, patient=str(index), label=Label.MALIGNANT if index // 6 % 2 == index % 2 else Label.NORMAL)
        for index, row in enumerate(same_tissue)
    ]
    replace(TRAINING, recipe=RECIPE.model_copy(update={"aggregation": aggregation})).run(shuffled, tmp_path)
    model = Model(tmp_path, Runtime("cpu"))
    found = [analyze(open_one(row.path, row.mpp), model) for row in rows[:12]]
    assert {findings.verdict for findings in found} == {"indeterminate"}
    for findings in found:
        assert "no better than chance" in findings.reason


def test_normal_images_alone_give_an_anomaly_only_model(tmp_path, rows):
    TRAINING.run([row for row in rows if row.label == "normal"], tmp_path)
    model = Model(tmp_path, Runtime("cpu"))
    found = [analyze(StillImage(synthetic_field(0, lesion=kind), PixelSize(1, 1)), model) for kind in (False, True)]
    assert [(one.verdict, one.malignancy, one.anomalous) for one in found] == [
        ("indeterminate", None, False),
        ("indeterminate", None, True),
    ]


@pytest.mark.parametrize("aggregation", ["sum", "vote"])
def test_the_papers_options_train_and_evaluate(tmp_path, rows, aggregation):
    named = [replace(row, subtype="glands" if row.label == "normal" else "sheets") for row in rows[::2]]
    manifest = write_manifest(tmp_path / "manifest.csv", named)
    options = [
        "--preset",
        "paper",
        "--features",
        "pftas",
        "--aggregation",
        aggregation,
        "--hlac",
        "image=gray",
        "--hlac",
        "sigmas=1",
    ]
    assert invoke("train", manifest, "--out", tmp_path / "model", *options).exit_code == 0
    recipe = read_card(tmp_path / "model").recipe
    assert recipe.mpp == 1.0
    assert recipe.patch_px == 150
    assert recipe.hlac.image == "gray"
    assert recipe.hlac.sigmas == 1
    write_manifest(manifest, [replace(named[0], label=Label.MALIGNANT), *named[1:]])
    (figures,) = json_lines(
        invoke("evaluate", manifest, "--model", tmp_path / "model", "--json", "--out", tmp_path / "page.html").stdout
    )
    assert figures["image_accuracy"] == pytest.approx(29 / 30, abs=1e-3)
    assert 0.8 < figures["patch_accuracy"] < figures["subtype_balanced_accuracy"] == 1
    assert figures["intervals"]["image_accuracy"][0] < figures["image_accuracy"]
    page = (tmp_path / "page.html").read_text()
    for title in ("ROC", "Calibration", "Confusion matrix", "Anomaly histogram"):
        assert title in page
    assert page.count("data:image/jpeg") == 1


def test_a_labs_own_encoder_goes_into_the_bundle(tmp_path, rows):
    kernel = onnx.numpy_helper.from_array(
        np.random.default_rng(0).normal(size=(24, 3, 4, 4)).astype(np.float32), "kernel"
    )
    nodes = [
        helper.make_node("Conv", ["image", "kernel"], ["x"], strides=[4, 4]),
        helper.make_node("Relu", ["x"], ["map"]),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("image", [4, 3, 96, 96]), ("map", None))
    )
    graph = helper.make_graph(nodes, "own", inputs, outputs, [kernel])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), tmp_path / "own.onnx"
    )
    (tmp_path / "settings.toml").write_text('[encoder]\npath = "own.onnx"\ninput_px = 96\nmpp = 2\n')
    invoke(
        "train",
        write_manifest(tmp_path / "manifest.csv", rows),
        "--out",
        tmp_path / "model",
        "--config",
        tmp_path / "settings.toml",
    )
    (tmp_path / "own.onnx").unlink()
    found = json_lines(
        invoke("analyze", rows[0].path, rows[6].path, "--mpp", 1, "--model", tmp_path / "model", "--json").stdout
    )
    assert found[0]["malignancy"] < 0.5 < found[1]["malignancy"]


def test_a_bundle_with_a_pickle_or_from_a_newer_release_is_refused(tmp_path, model_dir):
    folder = shutil.copytree(model_dir, tmp_path / "model")
    np.savez(folder / "arrays.npz", **{"classifier.mean": np.array([{"pickled": True}], object)})
    with pytest.raises(ModelError, match="damaged"):
        load_bundle(folder)
    (folder / "card.json").write_text(
        json.dumps(json.loads((folder / "card.json").read_text()) | {"format_version": 99})
    )
    with pytest.raises(ModelError, match="newer"):
        load_bundle(folder)


@pytest.mark.parametrize(
    ("name", "relevant", "irrelevant"),
    [
        ("F1", 625, 623),
        ("F2", 1250, 1248),
        ("F3", 1875, 1875),
        ("F4", 2500, 2500),
        ("F5", 1875, 1875),
        ("F6", 1248, 1250),
        ("F7", 623, 625),
    ],
)
def test_filters_have_the_class_counts_of_the_papers_table(name, relevant, irrelevant):
    _, is_relevant = filter_tiles(name, [625] * 8)
    assert is_relevant.sum() == relevant
    assert (~is_relevant).sum() == irrelevant


def test_breakhis_is_read_from_its_own_folders_and_fold_files(data):
    fold = data / "breakhis/folds/dsfold1.txt"
    assert {(row.path, row.label, row.patient, row.mpp) for row in read_rows(data / "breakhis")} == {
        (row.path, row.label, row.patient, row.mpp) for row in read_rows(data / "breakhis/manifest.csv")
    }
    sides = [
        {row.path for row in read_rows(data / "breakhis", magnification=100, fold=fold, side=side)}
        for side in ("train", "test")
    ]
    assert len(sides[0] | sides[1]) == 455
    assert sides[0] & sides[1] == set()


def test_auc_counts_ties_as_half():
    assert auc([0.9, 0.5], [0.5, 0.1]) == 0.875


def test_the_starter_is_small_and_states_its_limits():
    card = read_card(None)
    assert sum(path.stat().st_size for path in STARTER.parent.rglob("*")) < 10e6
    assert card.tissue == "breast"
    assert card.stain == "H&E"
    assert "fitted on benign images" in card.caveats[0]
    assert "BreaKHis" in card.training_data


@pytest.mark.slow
@pytest.mark.parametrize(("name", "step"), [("bach", 8), ("glas", 1)])
def test_the_starter_withholds_its_verdict_at_other_labs(data, weights, name, step):
    model, rows = Model(None, Runtime()), read_manifest(data / name / "manifest.csv")[::step]
    verdicts = [analyze(open_one(row.path, row.mpp), model).verdict for row in rows]
    assert verdicts.count("indeterminate") >= 0.95 * len(verdicts)
