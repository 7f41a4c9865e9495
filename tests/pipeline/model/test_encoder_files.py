"""A bundle holds a lab's encoder whole."""

import hashlib

import pytest

from pipeline.analysis import Model
from pipeline.digests import file_sha256
from pipeline.encoders.runtime import Runtime
from pipeline.errors import ModelError
from pipeline.model import encoder_files
from pipeline.model.bundle import load_bundle, save_bundle
from tests.support.imported import write_imported_encoder

STARTER = load_bundle(None)
CARD = STARTER.card.model_copy(
    update={"recipe": STARTER.card.recipe.model_copy(update={"encoder": "custom", "patch_px": 96})}
)


def bundle_with(folder, encoder):
    save_bundle(folder, CARD, STARTER.heads, encoder / "encoder.onnx")
    return folder


@pytest.fixture
def bundle(tmp_path):
    return bundle_with(tmp_path / "bundle", write_imported_encoder(tmp_path / "encoder"))


def test_other_weights_under_the_same_graph_are_another_model(tmp_path, bundle):
    other = bundle_with(tmp_path / "other", write_imported_encoder(tmp_path / "other encoder", seed=1))
    assert (other / "encoder.onnx").read_bytes() == (bundle / "encoder.onnx").read_bytes()
    assert load_bundle(other).identity != load_bundle(bundle).identity


def test_altered_weights_are_refused(bundle):
    weights = bundle / "encoder.onnx.data"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ModelError, match="incomplete or damaged"):
        load_bundle(bundle)


def test_a_copy_without_the_weights_is_refused(bundle):
    (bundle / "encoder.onnx.data").unlink()
    with pytest.raises(ModelError, match="incomplete or damaged"):
        load_bundle(bundle)


@pytest.mark.parametrize("name", ["validated", "bundle"])
def test_a_bundle_that_is_saved_again_keeps_its_encoder(tmp_path, bundle, name):
    before = load_bundle(bundle).encoder_sha256
    assert load_bundle(bundle_with(tmp_path / name, bundle)).encoder_sha256 == before


def test_nothing_is_left_of_an_earlier_encoder(bundle):
    save_bundle(bundle, STARTER.card, STARTER.heads)
    assert not list(bundle.glob("encoder*"))


def test_loading_hashes_the_weights_once(bundle, monkeypatch):
    hashed = []
    monkeypatch.setattr(encoder_files, "file_sha256", lambda path: hashed.append(path.name) or file_sha256(path))
    Model(bundle, Runtime("cpu"))
    assert hashed == ["encoder.onnx", "encoder.onnx.data"]


def test_the_weights_count_toward_a_models_size(bundle):
    assert Model(bundle, Runtime("cpu")).extractor.encoder.size_bytes > (bundle / "encoder.onnx.data").stat().st_size


def test_a_graph_in_one_file_keeps_the_digest_that_validations_recorded(tmp_path):
    (tmp_path / "encoder.onnx").write_bytes(b"graph")
    assert encoder_files.encoder_sha256(tmp_path / "encoder.onnx") == hashlib.sha256(b"graph").hexdigest()
