"""A bundle's card: how its model was made, on what, and how well it did."""

import operator
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator

from pipeline.errors import ModelError
from pipeline.findings import TrackRecord

FORMAT_VERSION = 3
# Raise it when measuring changes in any way that the recipe does not show. Older bundles then give no verdicts.
PREPROCESSING_VERSION = 2
# Raise it when other tissue would be found, or found spoiled. Older slide thresholds then give no verdicts.
QUALITY_VERSION = 2
CARD_FILE = "card.json"
SHIPPED = Path(__file__).with_name("shipped")
STARTER = SHIPPED / "breast"
SHIPPED_MODELS = {"breast": STARTER, "colon": SHIPPED / "colon"}

Precision = Literal["float32", "float16", "int8"]
FilterName = Literal["F1", "F2", "F3", "F4", "F5", "F6", "F7"]


class Label(StrEnum):
    NORMAL = "normal"
    BENIGN = "benign"
    MALIGNANT = "malignant"


class Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class HlacOptions(Frozen):
    image: Literal["gray", "binary", "three-level"] = "three-level"
    invariant: bool = True
    nuclear_level: int = Field(14, ge=1, le=255)
    widths_px: tuple[int, ...] = Field((29, 33, 57, 65), min_length=1)
    contribution: float = Field(0.99999, gt=0, le=1)
    sigmas: PositiveFloat = 2


class CustomInput(Frozen):
    """How a lab's own ONNX encoder wants its patches."""

    layout: Literal["NCHW", "NHWC"]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class Recipe(Frozen):
    encoder: Literal["dino", "inception", "pftas", "custom"]
    custom_input: CustomInput | None = None
    # None asks for the training images' own scale. A trained model's recipe always has a value.
    mpp: PositiveFloat | None
    patch_px: int = Field(ge=16)
    # Patches along one side of a field, which training sets to match its images.
    field_patches: int = Field(3, ge=1)
    standardize_color: bool
    augment: bool
    pca: int | None = Field(ge=1)
    filter: FilterName | None
    filter_encoder: Literal["inception", "pftas"]
    aggregation: Literal["pool", "sum", "vote"]
    hlac: HlacOptions
    feature_anomaly: bool
    # Trains for use at other labs. Left out where false, so that older bundles keep their identity.
    travel: bool = Field(False, exclude_if=operator.not_)

    @property
    def scale_mpp(self) -> float:
        assert self.mpp, "the scale is chosen before any image is measured"
        return self.mpp

    @property
    def patch_mm2(self) -> float:
        return (self.patch_px * self.scale_mpp / 1000) ** 2


PRESETS = {
    "default": Recipe(
        encoder="dino",
        mpp=2.0,
        patch_px=144,
        standardize_color=True,
        augment=True,
        pca=100,
        filter="F7",
        filter_encoder="pftas",
        aggregation="pool",
        hlac=HlacOptions(widths_px=(3, 5, 9, 17, 33, 65)),
        feature_anomaly=True,
    ),
    "paper": Recipe(
        encoder="inception",
        mpp=None,
        patch_px=150,
        standardize_color=False,
        augment=False,
        pca=100,
        filter="F7",
        filter_encoder="inception",
        aggregation="sum",
        hlac=HlacOptions(),
        feature_anomaly=False,
    ),
}
PRESETS["travel"] = PRESETS["default"].model_copy(update={"travel": True})


class FieldThresholds(Frozen):
    """Thresholds and scales, all from patients that the part in question was not fitted on."""

    benign_below: float
    malignant_from: float
    # In standard deviations of other patients' distances from the training data.
    unfamiliar_from: float
    # Patches' worth of tissue in a typical training field.
    full_weight: float
    anomaly_spread: float
    # Set where a validation fitted the anomaly check to its slides.
    slide_anomaly_spread: float | None = None


class VerdictRule(Frozen):
    """What else decides scores and verdicts. Format 1 stored none of it, so these defaults are its values."""

    # Training images hold no border with glass, and the classifier finds one suspicious.
    # Raising a patch's share of tissue to this power lets whole patches speak for their window.
    edge_power: float = 3
    # Patches along one side of a window, if fewer than of a field. Left out otherwise, like `Recipe.travel`.
    window_patches: int | None = Field(None, ge=1, exclude_if=operator.not_)
    # HLAC's weight beside the encoder's features in the anomaly score.
    hlac_share: float = 0.33
    # The least tissue that is judged, as a share of a training field and of one patch.
    min_fullness: float = 0.25
    min_weight: float = 0.6
    # Past this share of unfamiliar tissue, the scores mean nothing.
    max_unfamiliar_share: float = 0.3
    # Past this share of blurred, folded, filtered or unfamiliar tissue, nothing is benign.
    max_unjudged_share: float = 0.1
    # Nor with more blurred, folded or filtered tissue than this in one place, where a small tumor could hide.
    max_artifact_mm2: float = 0.15


class FeatureSource(Frozen):
    """How features are computed. Thresholds hold only for the way that they were set with."""

    encoder: str
    preprocessing_version: int
    quality_version: int = 1
    precision: Precision


class Thresholds(Frozen):
    """On the malignancy score. None stands for a verdict that is never given."""

    benign_below: float | None = None
    malignant_above: float | None = None


class Validation(Frozen):
    """What `histogate validate` found on whole slides with known diagnoses."""

    tissue: str | None
    features: FeatureSource
    thresholds: Thresholds
    # Why a threshold is missing.
    shortfall: str | None
    record: TrackRecord
    prevalence: float
    figures: dict[str, float]


class PatientDigests(Frozen):
    salt: str
    digests: tuple[str, ...]


class Description(Frozen):
    name: str = Field(pattern=r"^[\w.-]{1,48}$")
    tissue: str | None = None
    stain: str | None = "H&E"
    training_data: str
    terms: str = "Not stated."
    caveats: tuple[str, ...] = ()


class Card(Description):
    format_version: int = FORMAT_VERSION
    recipe: Recipe
    # The version that format 1 was trained with.
    preprocessing_version: int = 2
    limits: FieldThresholds
    rule: VerdictRule = VerdictRule()
    validation: Validation | None = None
    subtypes: dict[str, Label] = {}
    images: dict[str, int] = {}
    patients: dict[str, int] = {}
    cross_validation: dict[str, float] = {}
    trained_on: PatientDigests | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Formats 1 and 2 held limits that nothing uses now."""
        if (
            isinstance(stored, dict)
            and stored.get("format_version") in (1, 2)
            and isinstance(stored.get("limits"), dict)
        ):
            unused = ("benign_spread", "min_sharpness", "min_brightness")
            limits = {name: limit for name, limit in stored["limits"].items() if name not in unused}
            return stored | {"format_version": 3, "limits": limits}
        return stored

    @property
    def slide_tissue(self) -> str | None:
        return self.validation.tissue if self.validation else self.tissue

    @property
    def mpp(self) -> float:
        return self.recipe.scale_mpp


def model_folder(given: str | Path, base: Path) -> Path:
    """A folder, relative to `base`, or else the name of a shipped model. A folder of images does not hide the name."""
    folder = base / Path(given).expanduser()
    if str(given) not in SHIPPED_MODELS:
        return folder
    # An empty folder, or one that lost its card, may be meant for the lab's own model. Nothing may stand in for that.
    is_own = folder.is_dir() and (
        (folder / CARD_FILE).exists() or any(folder.glob("*.npz")) or not any(folder.iterdir())
    )
    return folder if is_own else SHIPPED_MODELS[str(given)]


def read_card(folder: Path | None) -> Card:
    """None stands for the starter model."""
    path = (folder or STARTER) / CARD_FILE
    try:
        card = Card.model_validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ModelError(
            f"{path.parent} is not a model bundle: cannot read {CARD_FILE} ({error.strerror}). "
            f"Give a bundle's folder, or the name of a shipped model: {', '.join(SHIPPED_MODELS)}."
        ) from error
    except (ValidationError, UnicodeDecodeError) as error:
        raise ModelError(f"{path} is damaged, or was written by a newer Histogate.") from error
    if card.format_version > FORMAT_VERSION or card.recipe.mpp is None:
        raise ModelError(f"{path} is damaged, or was written by a newer Histogate.")
    return card
