"""A model bundle on disk: a JSON card, arrays, and a lab's own ONNX encoder if it has one. No pickle."""

import hashlib
import shutil
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from pipeline.digests import file_sha256
from pipeline.errors import ModelError
from pipeline.findings import ModelIdentity
from pipeline.model.card import CARD_FILE, PREPROCESSING_VERSION, QUALITY_VERSION, STARTER, Card, read_card
from pipeline.model.encoder_files import ENCODER_FILE, ENCODER_FILES, encoder_files, encoder_sha256
from pipeline.model.heads import Heads, Novelty, Svm

ARRAYS_FILE = "arrays.npz"
VALIDATION_PAGE = "validation.html"
# Its name is fixed, so that the next save removes what a killed one left.
STAGING_FOLDER = ".partial"


@dataclass(frozen=True)
class Bundle:
    card: Card
    heads: Heads
    identity: ModelIdentity
    encoder_file: Path
    # Of a lab's own encoder, which may be gigabytes, and so is hashed only here.
    encoder_sha256: str | None


def load_bundle(folder: Path | None) -> Bundle:
    """None stands for the starter model."""
    folder = folder or STARTER
    card = read_card(folder)
    heads = load_heads(folder / ARRAYS_FILE)
    # As it is stored, but for its layout. The parsed card gains fields with each release, which would rename the model.
    digest = hashlib.sha256(to_json(from_json((folder / CARD_FILE).read_text("utf-8-sig"))))
    # These decide verdicts too, so one identity has one behavior.
    digest.update(f"{PREPROCESSING_VERSION} {QUALITY_VERSION}".encode())
    own_sha256 = encoder_sha256(folder / ENCODER_FILE) if card.recipe.encoder == "custom" else None
    digest.update(bytes.fromhex(file_sha256(folder / ARRAYS_FILE) + (own_sha256 or "")))
    identity = ModelIdentity(card.name, digest.hexdigest()[:12], card.caveats)
    return Bundle(card, heads, identity, folder / ENCODER_FILE, own_sha256)


def save_bundle(folder: Path, card: Card, heads: Heads, encoder_file: Path | None = None) -> None:
    """All is written before anything is replaced. The card goes first and comes last, so no two bundles ever mix."""
    staging = folder / STAGING_FOLDER
    staging.mkdir(parents=True, exist_ok=True)
    try:
        save_heads(staging / ARRAYS_FILE, heads)
        encoder = encoder_files(encoder_file) if encoder_file else {}
        for name, path in encoder.items():
            shutil.copyfile(path, staging / name)
        (staging / CARD_FILE).write_text(card.model_dump_json(indent=2) + "\n", "utf-8")
        for name in (CARD_FILE, VALIDATION_PAGE, *ENCODER_FILES):
            (folder / name).unlink(missing_ok=True)
        # A running service maps the weights into memory, so they are never written over in place.
        for name in (ARRAYS_FILE, *encoder, CARD_FILE):
            (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging)


def save_heads(path: Path, heads: Heads) -> None:
    parts = asdict(heads)
    np.savez(path, **{f"{part}.{name}": array for part in parts for name, array in (parts[part] or {}).items()})


def load_heads(path: Path) -> Heads:
    parts: dict[str, dict[str, Any]] = {}
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            for key in arrays:
                part, name = key.split(".")
                parts.setdefault(part, {})[name] = arrays[key]
        if not all(np.isfinite(array).all() for own in parts.values() for array in own.values()):
            raise ValueError("not a number")
        fitted: dict[str, Any] = {part: (Svm if "support" in own else Novelty)(**own) for part, own in parts.items()}
        return Heads(**fitted)
    except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} is missing or damaged.") from error
