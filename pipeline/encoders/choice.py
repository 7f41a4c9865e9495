"""The encoder that a recipe names."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from pipeline.arrays import Floats, Pixels
from pipeline.card import Recipe
from pipeline.encoders.backbones import BACKBONES, backbone_graph
from pipeline.encoders.pftas import pftas
from pipeline.encoders.runtime import OnnxEncoder, Runtime
from pipeline.errors import ModelError


class Encoder(Protocol):
    device: str
    batch_size: int
    size_bytes: int

    def encode(self, patches: Pixels) -> Floats:
        """One row of features per patch. Safe to call from several threads."""


class PftasEncoder:
    device = "cpu"
    batch_size = 1
    size_bytes = 0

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
    precision = ("float16" if runtime.wants_gpu else "float32") if is_auto else runtime.precision
    graph = backbone_graph(recipe.encoder, runtime.weights_dir, precision)
    encoder = OnnxEncoder(graph, BACKBONES[recipe.encoder].input_px, runtime)
    if is_auto and runtime.wants_gpu and encoder.device == "cpu":
        return open_encoder(recipe, replace(runtime, device="cpu"))
    return encoder
