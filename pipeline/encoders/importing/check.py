"""Holds an exported graph against PyTorch, run in the way that training and analysis will run it."""

from pathlib import Path

import numpy as np

from pipeline.arrays import Floats, Pixels
from pipeline.encoders.runtime import OnnxEncoder, Runtime
from pipeline.errors import ModelError

MAX_RELATIVE_ERROR = 1e-3


def check_features(features: Floats) -> None:
    if features.ndim != 2:
        raise ModelError(f"The model gives an array of shape {features.shape[1:]} for a patch, and not a vector.")
    if not np.isfinite(features).all():
        raise ModelError("The model gives values that are not numbers. Its weights are damaged.")
    if (features == features[0]).all():
        raise ModelError("The model gives the same features for every patch. Its weights are damaged.")


def check_graph(graph: Path, patches: Pixels, expected: Floats) -> float:
    """Returns the largest relative error. One patch goes alone, and the rest as one batch."""
    encoder = OnnxEncoder(graph, patches.shape[1], Runtime("cpu"))
    features = np.concatenate([encoder.encode(patches[:1]), encoder.encode(patches[1:])])
    error = float(np.max(np.linalg.norm(features - expected, axis=1) / np.linalg.norm(expected, axis=1)))
    if not error <= MAX_RELATIVE_ERROR:
        raise ModelError(
            f"The exported encoder's features differ from PyTorch's by {error:.2%}, and {MAX_RELATIVE_ERROR:.1%} "
            "is allowed. Nothing was written."
        )
    return error
