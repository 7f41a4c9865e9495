"""Loads a transformers model into one of the library's own classes."""

import re
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from pipeline.encoders.importing.network import Network, Tensor, refuse_unmatched
from pipeline.encoders.importing.published import Published
from pipeline.encoders.importing.recognition import LIKE_ADVICE
from pipeline.encoders.importing.source import PROCESSOR_FILE, Source
from pipeline.errors import ModelError
from pipeline.model.encoder_files import Pooling, Preprocessing

# Weights that no features depend on: classifiers, and what only training uses.
UNUSED = r"(^|\.)(\w*classifier\.|mask_token$|num_batches_tracked$)"
PROBE_COLOR = (200, 90, 150)


def load_transformers(source: Source, published: Published | None) -> Network:
    whole, report = transformers.AutoModel.from_pretrained(
        source.folder,
        config=_config(source, published),
        dtype=torch.float32,
        attn_implementation="eager",
        trust_remote_code=False,
        weights_only=True,
        local_files_only=True,
        # They are refused below, by name.
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    model = getattr(whole, "vision_model", whole)
    if model.main_input_name != "pixel_values":
        raise ModelError(f"{source.name} is not a model for images.")
    has_class_token = hasattr(getattr(model, "embeddings", None), "cls_token")
    # A ViT that was saved for classification has no pooler, and its class token needs none.
    unused = UNUSED + (r"|(^|\.)pooler\.dense\." if has_class_token else "")
    missing, unexpected = (
        [key for key in report[kind] if not re.search(unused, key)] for kind in ("missing_keys", "unexpected_keys")
    )
    misshapen = [key for key, *_shapes in report["mismatched_keys"]]
    advice = "" if published else LIKE_ADVICE
    refuse_unmatched(source.name, advice, missing=missing, unexpected=unexpected, misshapen=misshapen)
    prefix_count = 1 + getattr(model.config, "num_register_tokens", 0) + (model.config.model_type == "deit")

    def tokens(pixels: Tensor) -> tuple[Tensor, Tensor]:
        every = model(pixel_values=pixels).last_hidden_state
        return every[:, 0], every[:, prefix_count:]

    def pooled(pixels: Tensor) -> Tensor:
        if has_class_token:
            return tokens(pixels)[0]
        output = model(pixel_values=pixels)
        if output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        return hidden.mean(1) if hidden.ndim == 3 else hidden.mean((2, 3))

    pooling: Pooling = "class" if has_class_token else "own"
    preprocessing = published.preprocessing if published else _stated_preprocessing(source, pooling)
    return Network(model, preprocessing, pooled, tokens if has_class_token else None)


def _config(source: Source, published: Published | None) -> Any:
    stated = source.settings()
    model_type = published.architecture if published else stated["model_type"]
    has_own_code = "auto_map" in stated and not (published and published.stated_architecture)
    if has_own_code or model_type not in transformers.CONFIG_MAPPING:
        raise ModelError(f"{source.name} needs code of its own, which Histogate never runs. {LIKE_ADVICE}")
    if "quantization_config" in stated:
        raise ModelError(f"{source.name} is quantized. Import the model that it was made from.")
    # Private settings can name code on the hub.
    public = {key: entry for key, entry in stated.items() if key[:1] != "_" and key not in ("auto_map", "model_type")}
    return transformers.AutoConfig.for_model(model_type, **public)


def _stated_preprocessing(source: Source, pooling: Pooling) -> Preprocessing:
    """Read off what the model's image processor makes of plain colors, since each kind has settings of its own."""
    if not source.settings(PROCESSOR_FILE):
        raise ModelError(f"{source.name} has no {PROCESSOR_FILE}, so its mean and size are unknown. {LIKE_ADVICE}")
    processor = transformers.AutoImageProcessor.from_pretrained(
        source.folder, trust_remote_code=False, local_files_only=True
    )
    probes = [Image.new("RGB", (224, 224), color) for color in ("black", "white", PROBE_COLOR)]
    processed = processor(images=probes, return_tensors="pt")["pixel_values"].double().numpy()
    input_px = processed.shape[-1]
    black, white, colored = processed[:, :, input_px // 2, input_px // 2]
    std = 1 / (white - black)
    mean = -black * std
    if not np.allclose(colored * std + mean, np.divide(PROBE_COLOR, 255), atol=1e-3):
        raise ModelError(f"The image processor of {source.name} does more than resize and normalize RGB pixels.")
    return Preprocessing(
        patch_px=input_px,
        input_px=input_px,
        resize="bilinear" if getattr(processor, "resample", None) == Image.Resampling.BILINEAR else "bicubic",
        mean=mean.round(6).tolist(),
        std=std.round(6).tolist(),
        pooling=pooling,
    )
