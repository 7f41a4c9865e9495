"""An encoder that a lab brought, as it lies in a folder of its own or in a bundle."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, ValidationError

from pipeline.digests import file_sha256
from pipeline.errors import ModelError
from pipeline.model.card import Frozen

ENCODER_FILE = "encoder.onnx"
# One ONNX file holds at most 2 GB, so the weights lie beside the graph.
WEIGHTS_FILE = "encoder.onnx.data"
ENCODER_CARD_FILE = "encoder.json"
ENCODER_FILES = (ENCODER_FILE, WEIGHTS_FILE, ENCODER_CARD_FILE)

Pooling = Literal["class", "mean", "class+mean", "own"]


class Preprocessing(Frozen):
    """All but the scale is built into the graph, which takes uint8 RGB patches of `patch_px`."""

    # None for a model that was made for no scale, or whose scale is unknown.
    mpp: PositiveFloat | None = None
    patch_px: int = Field(ge=16, le=1024)
    input_px: int = Field(ge=16, le=1024)
    resize: Literal["bilinear", "bicubic"] = "bicubic"
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    pooling: Pooling


class EncoderCard(Frozen):
    source: str
    revision: str | None
    # The pathology encoder whose published settings were used.
    published_as: str | None
    preprocessing: Preprocessing
    feature_count: int
    # The largest distance between a patch's features in ONNX Runtime and in PyTorch, as a share of their length.
    relative_error: float
    sha256: str


def read_encoder_card(folder: Path) -> EncoderCard:
    path = folder / ENCODER_CARD_FILE
    try:
        return EncoderCard.model_validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ModelError(
            f"{folder} is not an imported encoder: cannot read {ENCODER_CARD_FILE} ({error.strerror}). "
            "Make one with `histogate encoder import NAME --out DIR`, and give DIR."
        ) from error
    except (ValidationError, UnicodeDecodeError) as error:
        raise ModelError(f"{path} is damaged, or was written by a newer Histogate.") from error


def encoder_files(graph: Path) -> dict[str, Path]:
    """The graph and what belongs to it, by their names in a bundle."""
    beside = (WEIGHTS_FILE, ENCODER_CARD_FILE) if graph.name == ENCODER_FILE else ()
    files = {ENCODER_FILE: graph} | {name: graph.with_name(name) for name in beside}
    return {name: path for name, path in files.items() if path.exists()}


def encoder_sha256(graph: Path) -> str:
    """Of the graph with its weights. An imported encoder must still be the one that was checked."""
    files = encoder_files(graph)
    if ENCODER_FILE not in files:
        raise ModelError(f"The encoder {graph} does not exist.")
    digest = file_sha256(graph)
    if WEIGHTS_FILE in files:
        digest = hashlib.sha256((digest + file_sha256(files[WEIGHTS_FILE])).encode()).hexdigest()
    if ENCODER_CARD_FILE in files and digest != read_encoder_card(graph.parent).sha256:
        raise ModelError(
            f"The encoder in {graph.parent} is incomplete or damaged: {ENCODER_FILE} and {WEIGHTS_FILE} are not "
            "the files that were imported. Copy the whole folder again."
        )
    return digest
