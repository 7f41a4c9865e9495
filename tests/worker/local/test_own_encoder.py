import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from pipeline.errors import HistogateError, ModelError
from pipeline.model.card import read_card
from pipeline.synthetic.drawing import synthetic_field
from tests.support.imported import write_imported_encoder
from tests.support.service import invoke
from worker.config.sections import CustomEncoder
from worker.local.own_encoder import own_encoder

WITHOUT_PYTORCH = "import sys; sys.modules['torch'] = None; from worker.cli.main import main; main()"


def write_manifest(folder):
    lines = ["path,label,patient,mpp"]
    for seed in range(16):
        Image.fromarray(synthetic_field(seed, lesion=seed % 2 == 1)).save(folder / f"{seed}.jpg", quality=90)
        lines.append(f"{seed}.jpg,{'malignant' if seed % 2 else 'normal'},{seed},1")
    (folder / "manifest.csv").write_text("\n".join(lines))
    return folder / "manifest.csv"


@pytest.mark.slow
def test_a_bundle_trained_with_an_imported_encoder_needs_neither_its_folder_nor_pytorch(tmp_path):
    encoder = write_imported_encoder(tmp_path / "encoder", patch_px=128, mpp=1.5)
    invoke("train", write_manifest(tmp_path), "--encoder", encoder, "--out", tmp_path / "model")
    shutil.rmtree(encoder)
    analyze = ["analyze", tmp_path / "1.jpg", "--mpp", "1", "--model", tmp_path / "model", "--json"]
    record = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_PYTORCH, *analyze]))
    assert record["malignancy"] > 0.5
    assert read_card(tmp_path / "model").recipe.patch_px == 128
    assert read_card(tmp_path / "model").mpp == 1.5


def test_a_folder_that_was_not_imported_is_refused(tmp_path):
    with pytest.raises(ModelError, match="histogate encoder import"):
        own_encoder(tmp_path, None)


def test_two_choices_of_encoder_are_refused(tmp_path):
    with pytest.raises(HistogateError, match="Give one of them"):
        invoke("train", tmp_path, "--encoder", tmp_path, "--features", "pftas", "--out", tmp_path / "model")


def test_a_graph_whose_weights_would_be_left_behind_is_refused(tmp_path):
    folder = write_imported_encoder(tmp_path / "encoder")
    graph = (folder / "encoder.onnx").rename(folder / "own.onnx")
    with pytest.raises(ModelError, match="which a bundle would lack"):
        own_encoder(None, CustomEncoder(path=graph, input_px=96, mpp=2))


def test_training_at_another_scale_than_the_encoders_is_reported(tmp_path, caplog):
    folder = write_imported_encoder(tmp_path / "encoder", mpp=0.5)
    own_encoder(folder, None).check_trained(folder, read_card(None))
    assert "made for 0.5 µm/px" in caplog.text


def test_an_encoder_that_was_replaced_during_training_leaves_no_bundle(tmp_path):
    own = own_encoder(write_imported_encoder(tmp_path / "encoder"), None)
    bundle = write_imported_encoder(tmp_path / "bundle", seed=1)
    (bundle / "card.json").touch()
    with pytest.raises(ModelError, match="replaced during training"):
        own.check_trained(bundle, read_card(None))
    assert not (bundle / "card.json").exists()
