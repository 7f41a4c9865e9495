"""A small builder for ONNX graphs that take a batch of uint8 RGB patches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

OPSET = 20
IR_VERSION = 9


class Graph:
    def __init__(self, input_px: int) -> None:
        self.input_px = input_px
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def constant(self, value: ArrayLike, dtype: type[np.generic] = np.float32) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def indices(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name=name, **attributes))
        return name

    def normalized_input(self, mean: Sequence[float], std: Sequence[float]) -> str:
        """The patches as channels-first floats; `mean` and `std` are on a scale of 0 to 1."""
        planes = self.add("Transpose", "patches", perm=[0, 3, 1, 2])
        pixels = self.add("Cast", planes, to=TensorProto.FLOAT)
        centered = self.add("Sub", pixels, self.constant(np.reshape(mean, (3, 1, 1)) * 255))
        return self.add("Mul", centered, self.constant(1 / (np.reshape(std, (3, 1, 1)) * 255)))

    def serialize(self, features: str) -> bytes:
        shape: list[str | int] = ["batch", self.input_px, self.input_px, 3]
        graph = helper.make_graph(
            self._nodes,
            "encoder",
            [helper.make_tensor_value_info("patches", TensorProto.UINT8, shape)],
            [helper.make_tensor_value_info(features, TensorProto.FLOAT, ["batch", "features"])],
            self._constants,
        )
        opset = helper.make_opsetid("", OPSET)
        model = helper.make_model(graph, opset_imports=[opset], ir_version=IR_VERSION)
        return bytes(model.SerializeToString())
