"""One PyTorch module from uint8 patches to features, and its ONNX graph."""

from pathlib import Path

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from pipeline.arrays import Floats, Pixels
from pipeline.encoders.graph import OPSET
from pipeline.encoders.importing.network import Network, Tensor
from pipeline.errors import ModelError


class PatchEncoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Network) -> None:
        super().__init__()
        own = network.preprocessing
        if own.pooling != "own" and network.tokens is None:
            raise ModelError(f"This model has no class token, so it cannot be pooled by `{own.pooling}`.")
        self.network, self.module = network, network.module.float()
        self.register_buffer("mean", 255 * torch.tensor(own.mean).reshape(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(own.std).reshape(3, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, patches: Tensor) -> Tensor:
        own = self.network.preprocessing
        pixels = patches.permute(0, 3, 1, 2).float()
        if own.patch_px != own.input_px:
            size = (own.input_px, own.input_px)
            pixels = torch.nn.functional.interpolate(pixels, size, mode=own.resize, antialias=True).clamp(0, 255)
        pixels = (pixels - self.mean) / self.std
        if own.pooling == "own" or self.network.tokens is None:
            return self.network.pooled(pixels)
        class_token, patch_tokens = self.network.tokens(pixels)
        parts = {"class": class_token, "mean": patch_tokens.mean(1)}
        return torch.cat([parts[part] for part in own.pooling.split("+")], 1)

    def encode(self, patches: Pixels) -> Floats:
        return np.asarray(self(torch.from_numpy(patches)).numpy())

    def write_graph(self, path: Path, example: Pixels) -> None:
        """The weights go into a second file, whatever their size, so that there is one kind of encoder."""
        program = torch.onnx.export(
            self,
            (torch.from_numpy(example),),
            input_names=["patches"],
            output_names=["features"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
        # The exporter notes each node's source file, with this machine's paths.
        ClearMetadataAndDocStringPass()(program.model)
        program.save(path, external_data=True)
