"""The Python API, and the manual's examples of it."""

import json
import re
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import histogate
from histogate import _client
from pipeline.synthetic.drawing import TISSUE, synthetic_field
from tests.support.service import Service, invoke
from tests.support.slides import still
from worker.results.formats import json_line

MANUAL = (Path(__file__).parents[2] / "docs/python.md").read_text()
ANALYZING, TRAINING, QUERYING = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def run_example(example, **replacements):
    for written, own in {"breast": TISSUE, **replacements}.items():
        example = example.replace(f'"{written}"', repr(str(own)))
    exec(example, names := {})
    return names


@pytest.fixture(scope="module")
def result(lesion_slide, model):
    return histogate.analyze(lesion_slide[0].parent, model, tissue=TISSUE)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, model_dir):
    """Its console runs. Scans 1 and 3 are benign, and 2 is malignant."""
    folder = tmp_path_factory.mktemp("api")
    lab = Service(folder / "lab", model=str(model_dir), tissue=TISSUE)
    lab.take(*(still(folder, seed, lesion=seed == 1) for seed in range(3)))
    lab.work()
    lab.token = lab.run("token", "issue", "script", "--role", "viewer").stdout
    lab.start("console")
    yield lab
    lab.close()


def test_the_example_of_analyzing_finds_the_lesion(lesion_slide, model_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_example(ANALYZING, **{"biopsy": lesion_slide[0].parent, "our-model": model_dir})
    assert names["result"].verdict == "malignant"
    assert names["pixels"].shape == (names["patch"].height_px, names["patch"].width_px, 3)
    assert (tmp_path / "biopsy-findings/report.dcm").exists()


@pytest.mark.filterwarnings("ignore:.* rows could not be used")
def test_the_example_of_training_earns_verdicts(model_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("fields", "diagnosed"):
        (tmp_path / name).symlink_to(model_dir.parent / name)
    without_a_network = TRAINING.replace('name="ours"', 'features="pftas", filter="none", pca=20')
    assert run_example(without_a_network)["outcome"].validation.thresholds.benign_below is not None


def test_the_example_of_querying_lists_the_malignant_scan(lab, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", lab.token)
    assert run_example(QUERYING, **{"http://127.0.0.1:8080": lab.url})["record"].id == 2


def test_the_command_gives_the_same_record(result, lesion_slide, model_dir):
    printed = invoke("analyze", lesion_slide[0].parent, "--model", model_dir, "--tissue", TISSUE, "--json").stdout
    assert json.loads(printed) | {"seconds": None} == json.loads(json_line(replace(result.record, seconds=None)))


def test_patches_have_features(result):
    assert result.patches.features.any(axis=1).all()


def test_each_column_of_patches_has_one_dimension_as_pandas_needs(result):
    assert {result.patches[name].ndim for name in result.patches.dtype.names} == {1}


def test_chosen_patches_keep_their_own_features(result):
    is_chosen = result.patches.malignancy > 0.9
    assert np.array_equal(result.patches[is_chosen].features, result.patches.features[is_chosen])


def test_patches_whose_features_were_dropped_have_empty_vectors(model, tmp_path):
    patches = histogate.analyze(still(tmp_path), model, features=False).patches
    assert patches.features.shape == (len(patches), 0)


def test_a_result_as_plain_data_is_its_record(result):
    assert asdict(result) == asdict(result.record)


def test_a_pixel_size_from_numpy_gives_a_plain_record(model, tmp_path):
    Image.fromarray(synthetic_field(0, lesion=True)).save(tmp_path / "field.png")
    assert json.dumps(asdict(histogate.analyze(tmp_path / "field.png", model, np.float32(1))))


def test_a_read_of_less_than_a_pixel_is_refused(tmp_path):
    with pytest.raises(histogate.HistogateError, match="at least 1 pixel"):
        histogate.open_slide(still(tmp_path)).read(0, 0, 0.5, 0.5)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"hlac": "image=gray"}, {"other_organs": "others.csv"}])
def test_training_takes_options_as_they_are_typed(tmp_path, monkeypatch, options):
    monkeypatch.setattr("histogate._training.train_model", train_model := Mock(return_value=Mock(left_out={})))
    histogate.train("manifest.csv", tmp_path, **options)
    _, _, settings, chosen = train_model.call_args.args
    expected = {"device": "cpu", "hlac": ["image=gray"], "other_organs": Path("others.csv")}
    assert [(vars(settings) | vars(chosen))[name] for name in options] == [expected[name] for name in options]


def test_a_notebook_gets_a_picture(result):
    assert result._repr_png_().startswith(b"\x89PNG")


def test_text_stays_text_in_a_notebook(model, tmp_path):
    assert "&lt;script&gt;" in histogate.analyze(still(tmp_path), model, tissue="<script>")._repr_html_()


def test_an_opened_slide_keeps_its_given_pixel_size(model, tmp_path):
    Image.fromarray(pixels := synthetic_field(0, lesion=True)).save(tmp_path / "field.png")
    slide = histogate.open_slide(str(tmp_path / "field.png"), mpp=1)
    assert np.array_equal(slide.read(3, 5, 20, 10), pixels[5:15, 3:23])
    assert histogate.analyze(slide, model).tissue_mm2 > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"path": "absent.svs"}, "does not exist"),
        ({"path": "~absent.svs"}, "does not exist"),
        ({"mpp": 0}, "µm per pixel"),
        ({"model": "liver"}, "shipped model"),
    ],
)
def test_a_mistake_is_named(model, tmp_path, arguments, words):
    with pytest.raises(histogate.HistogateError, match=words):
        histogate.analyze(**{"path": still(tmp_path), "model": model} | arguments)


def test_a_rate_in_percent_is_refused(tmp_path):
    with pytest.raises(histogate.HistogateError, match="shares such as"):
        histogate.validate("slides.csv", tmp_path, miss_rate=2)


def test_the_client_walks_every_page(lab, monkeypatch):
    monkeypatch.setattr(_client, "PAGE_SIZE", 2)
    records = histogate.Client(lab.url, lab.token).results(order="oldest", since=date(2000, 1, 1))
    assert [record.id for record in records] == [1, 2, 3]


def test_the_client_gives_typed_records(lab):
    assert histogate.Client(lab.url, lab.token).result(2).verdict is histogate.Verdict.MALIGNANT


def test_a_wrong_token_is_named(lab):
    with pytest.raises(histogate.HistogateError, match="histogate token issue"):
        histogate.Client(lab.url, "wrong").result(1)


def test_a_misspelled_filter_is_refused_at_once():
    with pytest.raises(histogate.HistogateError, match="no such filter"):
        histogate.Client("http://127.0.0.1", "unused").results(verdikt="benign")
