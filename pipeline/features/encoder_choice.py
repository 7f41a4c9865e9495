"""The encoder that a recipe names."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from pipeline.arrays import Floats, Pixels
from pipeline.encoders.backbones import BACKBONES, GRAPH_VERSION, backbone_graph
from pipeline.encoders.runtime import OnnxEncoder, Runtime
from pipeline.errors import ModelError
from pipeline.features.pftas import pftas
from pipeline.model.card import PREPROCESSING_VERSION, QUALITY_VERSION, FeatureSource, Precision, Recipe


class Encoder(Protocol):
    device: str
    batch_size: int
    size_bytes: int
    precision: Precision

    def encode(self, patches: Pixels) -> Floats:
        """One row of features per patch. Safe to call from several threads."""


class PftasEncoder:
    device = "cpu"
    batch_size = 1
    size_bytes = 0
    precision: Precision = "float32"

    def encode(self, patches: Pixels) -> Floats:
        return pftas(patches).astype("float32")


def open_encoder(recipe: Recipe, runtime: Runtime, custom_graph: Path | None = None) -> Encoder:
    if recipe.encoder == "pftas":
        if runtime.device == "cuda":
            raise ModelError("The device is set to cuda, but a PFTAS model runs only on the CPU.")
        return PftasEncoder()
    if recipe.encoder == "custom":
        assert custom_graph
        return OnnxEncoder(custom_graph, recipe.patch_px, runtime, recipe.custom_input)
    is_auto = runtime.precision == "auto"
    fastest: Precision = "float16" if runtime.wants_gpu else "float32"
    precision = fastest if runtime.precision == "auto" else runtime.precision
    graph = backbone_graph(recipe.encoder, runtime.weights_dir, precision)
    encoder = OnnxEncoder(graph, BACKBONES[recipe.encoder].input_px, runtime, precision=precision)
    if is_auto and runtime.wants_gpu and encoder.device == "cpu":
        return open_encoder(recipe, replace(runtime, device="cpu"))
    return encoder


def feature_source(recipe: Recipe, custom_sha256: str | None, precision: Precision) -> FeatureSource:
    """As this release computes features."""
    return FeatureSource(
        encoder=encoder_identity(recipe, custom_sha256),
        preprocessing_version=PREPROCESSING_VERSION,
        quality_version=QUALITY_VERSION,
        precision=precision,
    )


def encoder_identity(recipe: Recipe, custom_sha256: str | None) -> str:
    """Changes with the weights and with the way that they are run."""
    if recipe.encoder == "custom":
        assert custom_sha256
        return f"custom@{custom_sha256[:12]}"
    if recipe.encoder in BACKBONES:
        return f"{recipe.encoder}@{BACKBONES[recipe.encoder].sha256[:12]}, graph {GRAPH_VERSION}"
    return recipe.encoder
