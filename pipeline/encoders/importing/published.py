"""What the makers of pathology encoders say about running them, much of which their files do not state."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.model.encoder_files import Preprocessing


@dataclass(frozen=True)
class Published:
    name: str
    repositories: tuple[str, ...]
    # timm's architecture, or the model type of transformers.
    architecture: str
    preprocessing: Preprocessing
    # None for a transformers model.
    timm_arguments: Mapping[str, float] | None = None
    # timm's files cannot name this kind of layer.
    packed_swiglu: bool = False
    # Its own tag in config.json, and other names that its folder may have.
    aliases: tuple[str, ...] = ()
    # Whether no other model of this architecture is normalized with this mean.
    has_own_mean: bool = False
    # What config.json names, if that relies on code from the hub.
    stated_architecture: str | None = None

    def is_called(self, name: str) -> bool:
        short_names = (repository.partition("/")[2] for repository in self.repositories)
        return plain(name) in map(plain, (self.name, *self.repositories, *short_names, *self.aliases))


def plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _at_20x(**differences: object) -> Preprocessing:
    usual = {"mpp": 0.5, "patch_px": 224, "input_px": 224, "pooling": "class"}
    imagenet = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    return Preprocessing.model_validate(usual | imagenet | differences)


_LAYER_SCALED = {"img_size": 224, "init_values": 1e-5}
_VIRCHOW = _LAYER_SCALED | {"mlp_ratio": 5.3375}
_UNI2 = {"depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 5.33334, "no_embed_class": True, "reg_tokens": 8}

PUBLISHED = (
    Published("Phikon", ("owkin/phikon",), "vit", _at_20x()),
    Published("Phikon-v2", ("owkin/phikon-v2",), "dinov2", _at_20x(), aliases=("phikon2",)),
    Published(
        "UNI",
        ("MahmoodLab/UNI",),
        "vit_large_patch16_224",
        _at_20x(patch_px=256, resize="bilinear"),
        _LAYER_SCALED,
        aliases=("uni_mass100k", "vit_large_patch16_224.dinov2.uni_mass100k", "uni_v1"),
    ),
    Published(
        "UNI2-h",
        ("MahmoodLab/UNI2-h",),
        "vit_giant_patch14_224",
        _at_20x(patch_px=256, resize="bilinear"),
        _LAYER_SCALED | _UNI2,
        packed_swiglu=True,
        aliases=("uni2", "uni_v2"),
    ),
    Published(
        "Virchow",
        ("paige-ai/Virchow",),
        "vit_huge_patch14_224",
        _at_20x(pooling="class+mean"),
        _VIRCHOW,
        packed_swiglu=True,
        aliases=("virchow_v1",),
    ),
    Published(
        "Virchow2",
        ("paige-ai/Virchow2",),
        "vit_huge_patch14_224",
        _at_20x(pooling="class+mean"),
        _VIRCHOW | {"reg_tokens": 4},
        packed_swiglu=True,
        aliases=("virchow_v2",),
    ),
    Published(
        "H-optimus",
        ("bioptimus/H-optimus-0", "bioptimus/H-optimus-1"),
        "vit_giant_patch14_reg4_dinov2",
        _at_20x(mean=(0.707223, 0.578729, 0.703617), std=(0.211883, 0.230117, 0.177517)),
        _LAYER_SCALED,
        has_own_mean=True,
    ),
    Published(
        "Midnight",
        ("kaiko-ai/midnight",),
        "dinov2",
        _at_20x(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5), resize="bilinear", pooling="class+mean"),
        aliases=("midnight-12k",),
    ),
    Published(
        "Hibou",
        ("histai/hibou-b", "histai/hibou-L"),
        "dinov2_with_registers",
        _at_20x(mean=(0.7068, 0.5755, 0.722), std=(0.195, 0.2316, 0.1816)),
        has_own_mean=True,
        stated_architecture="dinov2",
    ),
)
