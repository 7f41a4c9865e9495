"""`histogate encoder import`, with the real libraries."""

import importlib.util
import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from pipeline.encoders.importing.libraries import prepare_libraries
from pipeline.encoders.runtime import OnnxEncoder, Runtime
from pipeline.errors import ModelError
from pipeline.model.encoder_files import read_encoder_card
from pipeline.synthetic.drawing import synthetic_field
from tests.support import foreign_models as foreign

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pytorch():
    """Calls a function in a process of its own, so that no other test shares one with PyTorch."""
    if not importlib.util.find_spec("timm"):
        pytest.skip("needs the `encoders` extra")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepare_libraries) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture(params=["timm", "transformers"])
def tiny(request, tmp_path, pytorch):
    pytorch(foreign.save_tiny, request.param, tmp_path / "tiny")
    return tmp_path / "tiny"


@pytest.fixture
def out(tmp_path):
    yield tmp_path / "out"
    for folder in tmp_path.iterdir():
        shutil.rmtree(folder)


def patches_of(side_px):
    return np.stack([synthetic_field(seed, lesion=seed == 11)[:side_px, :side_px] for seed in (10, 11, 12)])


def relative_error(folder, patches, expected):
    patch_px = read_encoder_card(folder).preprocessing.patch_px
    features = OnnxEncoder(folder / "encoder.onnx", patch_px, Runtime("cpu")).encode(patches)
    return np.linalg.norm(features - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "save", "patch_px", "tolerance"),
    [
        # Pillow rounds the resized patch to whole values, and the graph does not.
        ("UNI", foreign.save_timm_pathology_model, 256, 2e-3),
        ("UNI2-h", foreign.save_timm_pathology_model, 256, 2e-3),
        ("Virchow", foreign.save_timm_pathology_model, 224, 1e-4),
        ("Virchow2", foreign.save_timm_pathology_model, 224, 1e-4),
        ("H-optimus-1", foreign.save_timm_pathology_model, 224, 1e-4),
        ("phikon", foreign.save_transformers_pathology_model, 224, 1e-5),
        ("phikon-v2", foreign.save_transformers_pathology_model, 224, 1e-5),
        ("midnight", foreign.save_transformers_pathology_model, 224, 1e-5),
        ("hibou-L", foreign.save_transformers_pathology_model, 224, 1e-5),
    ],
)
def test_a_pathology_encoder_gives_its_makers_features(tmp_path, out, pytorch, name, save, patch_px, tolerance):
    patches = patches_of(patch_px)
    expected = pytorch(save, name, tmp_path / name, patches)
    pytorch(foreign.run_import, tmp_path / name, "--out", out)
    assert relative_error(out, patches, expected) < tolerance
    assert not (tmp_path / name / "ran").exists()


def test_a_model_from_the_hub_gives_timms_features(out, pytorch):
    patches = patches_of(224)
    pytorch(foreign.run_import, "resnet18.a1_in1k", "--out", out)
    assert relative_error(out, patches, pytorch(foreign.timm_features, "resnet18.a1_in1k", patches)) < 1e-4
    # As they must above 2 GB, the weights lie outside the graph.
    assert (out / "encoder.onnx").stat().st_size < (out / "encoder.onnx.data").stat().st_size / 100


def test_preprocessing_comes_from_the_models_files_and_the_options(tiny, out, pytorch):
    pytorch(foreign.run_import, tiny, "--out", out, "--mpp", 0.25, "--patch-px", 48, "--pooling", "class+mean")
    card = read_encoder_card(out)
    assert card.preprocessing.mean == pytest.approx((0.1, 0.2, 0.3), abs=1e-6)
    assert card.preprocessing.std == pytest.approx((0.4, 0.5, 0.6), abs=1e-6)
    assert card.preprocessing.input_px == 32
    assert card.preprocessing.patch_px == 48
    assert card.preprocessing.mpp == 0.25
    assert card.feature_count == 96


def last_bias(weights):
    return max(key for key in weights if key.endswith("norm.bias"))


def without_a_bias(weights):
    return {key: tensor for key, tensor in weights.items() if key != last_bias(weights)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without_a_bias, "1 missing, such as .*norm.bias"),
        (lambda weights: weights | {last_bias(weights): np.ones(3, np.float32)}, "1 misshapen"),
        (lambda weights: weights | {"registers": np.ones(3, np.float32)}, "1 unexpected, such as registers"),
        (lambda weights: {key: tensor * np.nan for key, tensor in weights.items()}, "not numbers"),
        (lambda weights: {key: tensor * 0 for key, tensor in weights.items()}, "same features for every patch"),
    ],
)
def test_wrong_weights_are_refused(tiny, out, pytorch, change, message):
    save_file(change(load_file(tiny / "model.safetensors")), tiny / "model.safetensors")
    with pytest.raises(ModelError, match=message):
        pytorch(foreign.run_import, tiny, "--out", out)


def test_weights_that_were_cut_off_are_refused(tiny, out, pytorch):
    (tiny / "model.safetensors").write_bytes((tiny / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(ModelError, match="Cannot load tiny"):
        pytorch(foreign.run_import, tiny, "--out", out)


def test_code_in_a_checkpoint_is_not_run(tiny, out, pytorch):
    pytorch(foreign.save_checkpoint_with_code, tiny)
    with pytest.raises(ModelError, match="hold code"):
        pytorch(foreign.run_import, tiny, "--out", out)
    assert not (tiny / "ran").exists()


@pytest.mark.parametrize("tiny", ["transformers"], indirect=True)
def test_a_model_with_its_own_code_is_refused(tiny, out, pytorch):
    foreign.give_own_code(tiny)
    with pytest.raises(ModelError, match="needs code of its own"):
        pytorch(foreign.run_import, tiny, "--out", out)
    assert not (tiny / "ran").exists()


@pytest.mark.parametrize("tiny", ["transformers"], indirect=True)
def test_a_mean_is_never_guessed(tiny, out, pytorch):
    (tiny / "preprocessor_config.json").unlink()
    with pytest.raises(ModelError, match="mean and size are unknown"):
        pytorch(foreign.run_import, tiny, "--out", out)


@pytest.mark.parametrize("tiny", ["timm"], indirect=True)
def test_a_graph_that_fails_the_check_leaves_nothing(tiny, out, pytorch):
    with pytest.raises(ModelError, match="differ from PyTorch's"):
        pytorch(foreign.run_import_with_faulty_export, tiny, "--out", out)
    assert list(out.parent.iterdir()) == [tiny]


def test_the_hub_is_not_told_what_is_installed(pytorch):
    assert "torch" not in pytorch(foreign.hub_user_agent)


def test_without_the_extra_the_command_says_how_to_install_it(tmp_path):
    program = "import sys; sys.modules['torch'] = None; from worker.cli.main import main; main()"
    command = [sys.executable, "-c", program, "encoder", "import", "owkin/phikon", "--out", tmp_path / "out"]
    assert '".[encoders]"' in subprocess.run(command, capture_output=True, text=True).stderr
