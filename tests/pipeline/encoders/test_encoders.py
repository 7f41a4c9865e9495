import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from pipeline.encoders import dino, runtime
from pipeline.encoders.backbones import BACKBONES, backbone_graph, weights_file
from pipeline.encoders.runtime import OnnxEncoder, Runtime, has_gpu
from pipeline.errors import ModelError
from pipeline.features.encoder_choice import open_encoder
from pipeline.model.card import PRESETS
from pipeline.slides.stills import open_image
from pipeline.synthetic.drawing import synthetic_field
from tests.support.references import plain_vit

FIELD = synthetic_field(0, lesion=False)
PATCHES = np.stack([FIELD[at : at + 144, :144] for at in range(0, 350, 50)])


def test_the_transformer_graph_equals_a_plain_forward_pass(tmp_path, weights):
    published = load_file(weights_file(BACKBONES["dino"], None))
    (tmp_path / "graph.onnx").write_bytes(dino.build(published, 224))
    ours = OnnxEncoder(tmp_path / "graph.onnx", 224, Runtime("cpu")).encode(FIELD[None, :224, :224])[0]
    assert np.allclose(ours, plain_vit(published, published["pos_embed"][0], FIELD[:224, :224]), atol=1e-3)


def test_the_device_is_the_one_that_really_runs(weights):
    assert OnnxEncoder(weights["dino"], 144, Runtime("cpu")).device == "cpu"
    if not has_gpu():
        assert OnnxEncoder(weights["dino"], 144, Runtime("auto")).device == "cpu"
        with pytest.raises(ModelError, match="no NVIDIA GPU"):
            OnnxEncoder(weights["dino"], 144, Runtime("cuda"))


def test_running_out_of_memory_halves_the_batch(weights, monkeypatch):
    encoder = OnnxEncoder(weights["dino"], 144, Runtime("cpu"))
    expected, run = encoder.encode(PATCHES), encoder._run

    def small_card(batch):
        if len(batch) > 2:
            raise RuntimeError("BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer")
        return run(batch)

    monkeypatch.setattr(encoder, "_run", small_card)
    assert np.allclose(encoder.encode(PATCHES), expected, atol=1e-4)
    assert encoder.batch_size == 2


def test_weights_come_from_a_folder_and_must_match_their_checksum(tmp_path, weights, monkeypatch):
    published = weights_file(BACKBONES["dino"], None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "model.safetensors").write_bytes(b"something else")
    with pytest.raises(ModelError, match=r"checksum. Save https://huggingface.co/timm/"):
        backbone_graph("dino", tmp_path)
    shutil.copy(published, tmp_path / "model.safetensors")
    assert backbone_graph("dino", tmp_path).read_bytes() == weights["dino"].read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "precision", "min_cosine"),
    [("default", "float16", 0.9999), ("default", "int8", 0.99), ("paper", "float16", 0.9999), ("paper", "int8", 0.97)],
)
def test_lower_precision_gives_nearly_the_same_features(data, weights, preset, precision, min_cosine):
    patches = np.stack([open_image(path, None).pixels for path in sorted(data.glob("kather2016/*/*"))[7::1000]])
    exact, lower = (
        open_encoder(PRESETS[preset], Runtime("cpu", precision=own)).encode(patches) for own in ("float32", precision)
    )
    cosines = np.sum(exact * lower, axis=1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(lower, axis=1)
    assert cosines.min() > min_cosine
    assert not np.array_equal(exact, lower)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_card_that_cannot_be_used_leaves_the_cpu_in_full_precision(weights, monkeypatch):
    monkeypatch.setattr(runtime, "CUDA", "MissingExecutionProvider")
    monkeypatch.setattr(runtime, "has_gpu", lambda: True)
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: None)
    encoder = open_encoder(PRESETS["default"], Runtime())
    assert encoder.device == "cpu"
    assert encoder.size_bytes == weights["dino"].stat().st_size
