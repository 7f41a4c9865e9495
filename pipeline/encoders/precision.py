"""A backbone's graph in half precision, for CUDA, or in eight bits, for the CPU."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import numpy_helper

from pipeline.arrays import Pixels
from pipeline.encoders.telemetry import switch_telemetry_off
from pipeline.model.card import SHIPPED

# The range of each of Inception's activations on real tissue.
INCEPTION_RANGES = SHIPPED / "inception-ranges.json"
MAX_WEIGHT_STEPS = 64


def to_float16(graph: Path) -> bytes:
    switch_telemetry_off()
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return bytes(convert_float_to_float16(onnx.load(graph), keep_io_types=True).SerializeToString())


def to_int8(graph: Path, backbone: str, calibration: Iterable[Pixels] = ()) -> bytes:
    """`calibration` is read only where the shipped ranges have been deleted, and then they are written anew."""
    switch_telemetry_off()
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    # Weights get seven bits: without VNNI, x86 adds pairs of products in 16 bits, and eight would overflow.
    weights = {"weight_type": QuantType.QInt8, "per_channel": True, "reduce_range": True}
    with tempfile.TemporaryDirectory() as folder, _without_advice():
        quantized = Path(folder) / graph.name
        if backbone == "dino":
            # A transformer's activations have outliers, so their ranges are taken from each batch.
            quantize_dynamic(onnx.load(graph), quantized, op_types_to_quantize=["MatMul"], **weights)
        else:
            feeds = ({"patches": batch} for batch in calibration)
            quantize_static(
                _with_rounded_kernels(onnx.load(graph)),
                quantized,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=["Conv", "Relu", "MaxPool", "AveragePool", "Concat"],
                activation_type=QuantType.QUInt8,
                calibration_cache_path=INCEPTION_RANGES,
                **weights,
            )
        return quantized.read_bytes()


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantizer recommends steps that our graphs do not need, through the root logger."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _with_rounded_kernels(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rounds so that each kernel keeps its sum. Images are smooth, so this takes a third off the error."""
    for tensor in model.graph.initializer:
        if (weights := numpy_helper.to_array(tensor)).ndim == 4:
            step = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(1e-30) / MAX_WEIGHT_STEPS
            exact = (weights / step).reshape(-1, weights[0, 0].size if weights[0, 0].size > 1 else weights[0].size)
            errors = exact - exact.round()
            lost = errors.sum(axis=1, keepdims=True).round()
            nearest_first = np.argsort(np.argsort(-np.sign(lost) * errors))
            steps = exact.round() + np.sign(lost) * (nearest_first < np.abs(lost))
            rounded = steps.clip(-MAX_WEIGHT_STEPS, MAX_WEIGHT_STEPS).reshape(weights.shape) * step
            tensor.CopyFrom(numpy_helper.from_array(rounded.astype(np.float32), tensor.name))
    return model
