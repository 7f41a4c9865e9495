"""Loads a timm model. timm's own loader is not used, since it tolerates missing weights once the head is dropped."""

import sys
from pathlib import Path
from typing import Any

import timm
import torch

from pipeline.encoders.importing.network import Network, Tensor, refuse_unmatched
from pipeline.encoders.importing.published import Published
from pipeline.encoders.importing.recognition import LIKE_ADVICE
from pipeline.encoders.importing.source import Source
from pipeline.errors import ModelError
from pipeline.model.encoder_files import Preprocessing

WEIGHTS_PATTERNS = ("model.safetensors", "pytorch_model.bin", "*.safetensors", "*.pth", "*.pt", "*.bin")


def load_timm(source: Source, published: Published | None) -> Network:
    config = source.settings()
    weights_file = _weights_file(source)
    architecture = published.architecture if published else config["architecture"]
    if not timm.is_model(architecture):
        raise ModelError(f"timm {timm.__version__} has no architecture {architecture}, and no other code is run.")
    arguments: dict[str, Any] = dict(published.timm_arguments or {}) if published else {}
    arguments |= (config.get("model_args") or {}) | {"num_classes": 0, "pretrained": False, "checkpoint_path": None}
    if published and published.packed_swiglu:
        arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    model = timm.create_model(architecture, exportable=True, **arguments)
    _load_weights(model, weights_file, source.name, "" if published else LIKE_ADVICE)

    def tokens(pixels: Tensor) -> tuple[Tensor, Tensor]:
        every = model.forward_features(pixels)
        return every[:, 0], every[:, model.num_prefix_tokens :]

    has_class_token = getattr(model, "cls_token", None) is not None and hasattr(model, "num_prefix_tokens")
    preprocessing = published.preprocessing if published else _stated_preprocessing(model, config, has_class_token)
    return Network(model, preprocessing, model, tokens if has_class_token else None)


def _weights_file(source: Source) -> Path:
    for pattern in WEIGHTS_PATTERNS:
        if found := sorted(source.folder.glob(pattern)):
            if len(found) > 1:
                raise ModelError(f"{source.name} holds several files of weights: {found[0].name}, {found[1].name}.")
            return found[0]
    raise ModelError(f"{source.name} holds no weights, such as model.safetensors or pytorch_model.bin.")


def _load_weights(model: Any, path: Path, name: str, advice: str) -> None:
    classifier = model.pretrained_cfg.get("classifier") or ()
    heads = tuple(f"{head}." for head in ([classifier] if isinstance(classifier, str) else classifier))
    weights = timm.models.load_state_dict(str(path), weights_only=True)
    # Each family of architectures renames the weights that older releases of timm saved.
    if rename := getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None):
        weights = rename(weights, model)
    weights = {key: tensor for key, tensor in weights.items() if not key.startswith(heads)}
    needed = model.state_dict()
    misshapen = [key for key in needed if key in weights and weights[key].shape != needed[key].shape]
    refuse_unmatched(name, advice, misshapen=misshapen)
    missing, unexpected = model.load_state_dict(weights, strict=False, assign=True)
    refuse_unmatched(name, advice, missing=missing, unexpected=unexpected)


def _stated_preprocessing(model: Any, config: Any, has_class_token: bool) -> Preprocessing:
    stated = model.pretrained_cfg | (config.get("pretrained_cfg") or config)
    built_px = (config.get("model_args") or {}).get("img_size") or stated["input_size"]
    input_px = built_px if isinstance(built_px, int) else built_px[-1]
    return Preprocessing(
        patch_px=input_px,
        input_px=input_px,
        resize="bilinear" if stated["interpolation"] == "bilinear" else "bicubic",
        mean=stated["mean"],
        std=stated["std"],
        pooling="class" if has_class_token and not model.global_pool else "own",
    )
