"""Inception-v3 (Szegedy et al., 2016) as an ONNX graph, from timm's safetensors."""

from collections.abc import Iterator, Mapping

import numpy as np

from pipeline.arrays import Floats
from pipeline.encoders.graph import Graph

BATCH_NORM_EPSILON = 0.001


def build(weights: Mapping[str, Floats], input_px: int) -> bytes:
    """The 2,048 pooled values that feed the ImageNet classifier."""
    graph = Graph(input_px)
    *_, last = _Inception(graph, weights).blocks()
    return graph.serialize(graph.add("ReduceMean", last, graph.indices(2, 3), keepdims=0))


class _Inception:
    def __init__(self, graph: Graph, weights: Mapping[str, Floats]) -> None:
        self.graph = graph
        self.weights = weights

    def blocks(self) -> Iterator[str]:
        x = self.graph.normalized_input(mean=[0.5] * 3, std=[0.5] * 3)
        x = self.conv(x, "Conv2d_1a_3x3", stride=2, padded=False)
        x = self.conv(x, "Conv2d_2a_3x3", padded=False)
        yield (x := self.max_pool(self.conv(x, "Conv2d_2b_3x3")))
        x = self.conv(x, "Conv2d_3b_1x1")
        yield (x := self.max_pool(self.conv(x, "Conv2d_4a_3x3", padded=False)))
        for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
            yield (
                x := self.mix(
                    x, block, self.chain(x, f"{block}.branch5x5", 2), self.chain(x, f"{block}.branch3x3dbl", 3)
                )
            )
        yield (
            x := self.reduce(
                x, (x, "Mixed_6a.branch3x3"), (self.chain(x, "Mixed_6a.branch3x3dbl", 2), "Mixed_6a.branch3x3dbl_3")
            )
        )
        for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
            yield (
                x := self.mix(
                    x, block, self.chain(x, f"{block}.branch7x7", 3), self.chain(x, f"{block}.branch7x7dbl", 5)
                )
            )
        yield (
            x := self.reduce(
                x,
                (self.chain(x, "Mixed_7a.branch3x3", 1), "Mixed_7a.branch3x3_2"),
                (self.chain(x, "Mixed_7a.branch7x7x3", 3), "Mixed_7a.branch7x7x3_4"),
            )
        )
        for block in ("Mixed_7b", "Mixed_7c"):
            single = self.chain(x, f"{block}.branch3x3", 1)
            double = self.chain(x, f"{block}.branch3x3dbl", 2)
            forks = [self.conv(single, f"{block}.branch3x3_2{side}") for side in "ab"]
            forks += [self.conv(double, f"{block}.branch3x3dbl_3{side}") for side in "ab"]
            yield (x := self.mix(x, block, *forks))

    def conv(self, x: str, name: str, *, stride: int = 1, padded: bool = True) -> str:
        """Convolution with its batch norm folded in, then ReLU."""
        kernel = self.weights[f"{name}.conv.weight"]
        gain, bias, mean, variance = (
            self.weights[f"{name}.bn.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
        pads = [size // 2 if padded else 0 for size in kernel.shape[2:]] * 2
        folded = self.graph.constant(kernel * scale[:, None, None, None])
        offset = self.graph.constant(bias - mean * scale)
        return self.graph.add("Relu", self.graph.add("Conv", x, folded, offset, strides=[stride] * 2, pads=pads))

    def chain(self, x: str, branch: str, length: int) -> str:
        for step in range(1, length + 1):
            x = self.conv(x, f"{branch}_{step}")
        return x

    def max_pool(self, x: str) -> str:
        return self.graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])

    def mix(self, x: str, block: str, *branches: str) -> str:
        pooled = self.graph.add("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
        first, last = self.conv(x, f"{block}.branch1x1"), self.conv(pooled, f"{block}.branch_pool")
        return self.graph.add("Concat", first, *branches, last, axis=1)

    def reduce(self, x: str, *branches: tuple[str, str]) -> str:
        """Halves the grid: each branch ends in the named strided convolution."""
        strided = [self.conv(source, name, stride=2, padded=False) for source, name in branches]
        return self.graph.add("Concat", *strided, self.max_pool(x), axis=1)
