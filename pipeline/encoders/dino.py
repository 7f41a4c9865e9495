"""The self-supervised ViT-S/16 of DINO (Caron et al., 2021) as an ONNX graph, from timm's safetensors."""

import math
from collections.abc import Mapping

import cv2
import numpy as np

from pipeline.arrays import Floats
from pipeline.encoders.graph import Graph

TOKEN_PX, WIDTH, HEADS, DEPTH = 16, 384, 6, 12
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def build(weights: Mapping[str, Floats], input_px: int) -> bytes:
    """The 384 values of the class token."""
    graph = Graph(input_px)
    network = _Transformer(graph, weights)
    tokens = network.embed()
    for block in range(DEPTH):
        tokens = network.block(tokens, f"blocks.{block}", class_token_only=block == DEPTH - 1)
    return graph.serialize(graph.add("Flatten", network.norm(tokens, "norm")))


class _Transformer:
    def __init__(self, graph: Graph, weights: Mapping[str, Floats]) -> None:
        self.graph = graph
        self.weights = weights

    def embed(self) -> str:
        graph = self.graph
        pixels = graph.normalized_input(IMAGENET_MEAN, IMAGENET_STD)
        kernel, bias = (graph.constant(self.weights[f"patch_embed.proj.{part}"]) for part in ("weight", "bias"))
        grid = graph.add("Conv", pixels, kernel, bias, strides=[TOKEN_PX] * 2)
        tokens = graph.add("Transpose", graph.add("Reshape", grid, graph.indices(0, WIDTH, -1)), perm=[0, 2, 1])
        # An empty first token makes room; the class token comes in with the positions.
        return graph.add(
            "Add", graph.add("Pad", tokens, graph.indices(0, 1, 0, 0, 0, 0)), graph.constant(self.positions())
        )

    def positions(self) -> Floats:
        learned = self.weights["pos_embed"][0]
        learned_side, side = math.isqrt(len(learned) - 1), self.graph.input_px // TOKEN_PX
        planes = np.ascontiguousarray(learned[1:].T).reshape(WIDTH, learned_side, learned_side)
        resized = np.stack(
            [cv2.resize(plane, (side, side), interpolation=cv2.INTER_CUBIC).ravel() for plane in planes], 1
        )
        return np.concatenate([learned[:1] + self.weights["cls_token"][0], resized])

    def block(self, tokens: str, name: str, *, class_token_only: bool) -> str:
        graph = self.graph
        context = queries = self.norm(tokens, f"{name}.norm1")
        if class_token_only:
            tokens, queries = (graph.add("Gather", x, graph.indices(0), axis=1) for x in (tokens, queries))
        tokens = graph.add("Add", tokens, self.linear(self.attend(queries, context, name), f"{name}.attn.proj"))
        hidden = graph.add("Gelu", self.linear(self.norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1"))
        return graph.add("Add", tokens, self.linear(hidden, f"{name}.mlp.fc2"))

    def attend(self, queries: str, context: str, name: str) -> str:
        graph = self.graph

        def heads(source: str, third: int, order: list[int], gain: float = 1) -> str:
            projected = self.linear(source, f"{name}.attn.qkv", slice(third * WIDTH, (third + 1) * WIDTH), gain)
            return graph.add("Transpose", graph.add("Reshape", projected, graph.indices(0, 0, HEADS, -1)), perm=order)

        query = heads(queries, 0, [0, 2, 1, 3], gain=(WIDTH / HEADS) ** -0.5)
        attention = graph.add("Softmax", graph.add("MatMul", query, heads(context, 1, [0, 2, 3, 1])))
        mixed = graph.add("MatMul", attention, heads(context, 2, [0, 2, 1, 3]))
        return graph.add("Reshape", graph.add("Transpose", mixed, perm=[0, 2, 1, 3]), graph.indices(0, 0, WIDTH))

    def linear(self, x: str, name: str, rows: slice = slice(None), gain: float = 1) -> str:
        matrix, bias = (self.weights[f"{name}.{part}"][rows] * gain for part in ("weight", "bias"))
        return self.graph.add(
            "Add", self.graph.add("MatMul", x, self.graph.constant(matrix.T)), self.graph.constant(bias)
        )

    def norm(self, x: str, name: str) -> str:
        gain, bias = (self.graph.constant(self.weights[f"{name}.{part}"]) for part in ("weight", "bias"))
        return self.graph.add("LayerNormalization", x, gain, bias, epsilon=1e-6)
