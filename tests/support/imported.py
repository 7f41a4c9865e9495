"""The folder of an imported encoder, made without PyTorch."""

import numpy as np
import onnx

from pipeline.encoders.graph import Graph
from pipeline.model.encoder_files import EncoderCard, Preprocessing, encoder_sha256


def write_imported_encoder(folder, *, seed=0, patch_px=96, mpp=2.0):
    graph = Graph(patch_px)
    kernel = graph.constant(np.random.default_rng(seed).normal(size=(24, 3, 5, 5)))
    filtered = graph.add("Conv", graph.normalized_input([0.5] * 3, [0.5] * 3), kernel, strides=[4, 4])
    features = graph.add("ReduceMean", graph.add("Relu", filtered), graph.indices(2, 3), keepdims=0)
    folder.mkdir()
    model = onnx.load_from_string(graph.serialize(features))
    onnx.save(model, folder / "encoder.onnx", save_as_external_data=True, location="encoder.onnx.data")
    card = EncoderCard(
        source="random",
        revision=None,
        published_as=None,
        preprocessing=Preprocessing(
            mpp=mpp, patch_px=patch_px, input_px=patch_px, mean=(0.5,) * 3, std=(0.5,) * 3, pooling="own"
        ),
        feature_count=24,
        relative_error=0,
        sha256=encoder_sha256(folder / "encoder.onnx"),
    )
    (folder / "encoder.json").write_text(card.model_dump_json())
    return folder
