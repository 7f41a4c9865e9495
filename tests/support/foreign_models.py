"""Models with random weights, saved and run as their makers say. Only the `pytorch` fixture's process calls these."""

import json
import os

import numpy as np
from PIL import Image

from pipeline.encoders.importing import check
from tests.support.service import invoke

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
H_OPTIMUS = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
HIBOU = ((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816))
HALVES = ((0.5,) * 3, (0.5,) * 3)
TINY = {"num_hidden_layers": 1, "hidden_size": 48, "num_attention_heads": 2}


def run_import(*arguments):
    return invoke("encoder", "import", *arguments).stdout


def run_import_with_faulty_export(*arguments):
    """The graph is right for one patch, and mixes up the patches of a larger batch."""
    from unittest.mock import patch

    encode = check.OnnxEncoder.encode
    with patch.object(check.OnnxEncoder, "encode", lambda self, patches: encode(self, patches)[::-1]):
        return run_import(*arguments)


def _randomized(model):
    """Fresh layer scales and tokens are near zero, which would hide a wrong layer."""
    import torch

    torch.manual_seed(0)
    for name, weights in model.named_parameters():
        if any(part in name for part in ("gamma", "lambda", "token", "pos")):
            torch.nn.init.normal_(weights, std=0.5)
    return model.eval().requires_grad_(False)


def _pixels(patches, mean, std):
    import torch

    resized = np.stack([Image.fromarray(patch).resize((224, 224), Image.Resampling.BILINEAR) for patch in patches])
    return torch.from_numpy((resized / 255 - mean) / std).float().permute(0, 3, 1, 2)


def _pooled(tokens, patch_tokens_from):
    tokens = tokens.numpy()
    return np.hstack([tokens[:, 0], tokens[:, patch_tokens_from:].mean(1)]) if patch_tokens_from else tokens[:, 0]


def save_timm_pathology_model(name, folder, patches):
    """One block deep, at its real width. Returns the features that its makers' code gives."""
    import timm
    import torch

    swiglu = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    uni2 = {"embed_dim": 1536, "num_heads": 24, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8}
    architecture, arguments, colors, patch_tokens_from = {
        "UNI": ("vit_large_patch16_224", {"dynamic_img_size": True}, IMAGENET, None),
        "UNI2-h": ("vit_giant_patch14_224", swiglu | uni2, IMAGENET, None),
        "Virchow": ("vit_huge_patch14_224", swiglu | {"mlp_ratio": 5.3375}, IMAGENET, 1),
        "Virchow2": ("vit_huge_patch14_224", swiglu | {"mlp_ratio": 5.3375, "reg_tokens": 4}, IMAGENET, 5),
        "H-optimus-1": ("vit_giant_patch14_reg4_dinov2", {}, H_OPTIMUS, None),
    }[name]
    model = timm.create_model(architecture, depth=1, img_size=224, init_values=1e-5, num_classes=0, **arguments)
    folder.mkdir()
    torch.save(_randomized(model).state_dict(), folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "model_args": {"depth": 1}}))
    return _pooled(model.forward_features(_pixels(patches, *colors)), patch_tokens_from)


def save_transformers_pathology_model(name, folder, patches):
    """One narrow block, since config.json states the width. Returns the features that its makers' code gives."""
    import transformers

    model_type, arguments, colors, patch_tokens_from = {
        "phikon": ("vit", {"intermediate_size": 96}, IMAGENET, None),
        "phikon-v2": ("dinov2", {"patch_size": 16, "image_size": 224}, IMAGENET, None),
        "midnight": ("dinov2", {"image_size": 518, "use_swiglu_ffn": True}, HALVES, 1),
        "hibou-L": ("dinov2_with_registers", {"patch_size": 14, "use_swiglu_ffn": True}, HIBOU, None),
    }[name]
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **TINY, **arguments))
    _randomized(model).save_pretrained(folder)
    if name == "hibou-L":
        give_own_code(folder, model_type="dinov2")
    return _pooled(model(_pixels(patches, *colors)).last_hidden_state, patch_tokens_from)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def give_own_code(folder, **changes):
    """The code leaves a file `ran` in the folder."""
    (folder / "modeling.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()\n")
    edit_config(folder, auto_map={"AutoConfig": "modeling.Config", "AutoModel": "modeling.Model"}, **changes)


def save_tiny(library, folder):
    """A ViT with a classifier, for 32 px, with the mean (0.1, 0.2, 0.3)."""
    import timm
    import transformers
    from safetensors.torch import save_file

    colors = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    if library == "timm":
        arguments = {"depth": 1, "embed_dim": 48, "img_size": 32}
        model = _randomized(timm.create_model("vit_tiny_patch16_224", **arguments))
        folder.mkdir()
        save_file(model.state_dict(), folder / "model.safetensors")
        config = {"architecture": "vit_tiny_patch16_224", "model_args": arguments, "pretrained_cfg": colors}
        (folder / "config.json").write_text(json.dumps(config))
    else:
        config = transformers.ViTConfig(**TINY, intermediate_size=96, image_size=32)
        _randomized(transformers.ViTForImageClassification(config)).save_pretrained(folder)
        processor = transformers.ViTImageProcessor(size=32, image_mean=colors["mean"], image_std=colors["std"])
        processor.save_pretrained(folder)


class _MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def save_checkpoint_with_code(folder):
    """Unpickling it leaves a folder `ran`."""
    import torch

    (folder / "model.safetensors").unlink()
    torch.save({"weights": _MakesFolder(folder / "ran")}, folder / "pytorch_model.bin")


def timm_features(name, patches):
    import timm

    model = timm.create_model(name, pretrained=True, num_classes=0).eval().requires_grad_(False)
    return model(_pixels(patches, *IMAGENET)).numpy()


def hub_user_agent():
    from huggingface_hub.utils import build_hf_headers

    return build_hf_headers()["user-agent"]
