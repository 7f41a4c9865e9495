"""Features on disk, keyed by the image's content and by all that went into measuring it."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.digests import file_sha256
from pipeline.encoders.backbones import GRAPH_VERSION, cache_folder, write_whole
from pipeline.errors import UnreadableError
from pipeline.features.examination import Measurements
from pipeline.features.stored import pack_measurements, unpack_measurements
from pipeline.model.card import PREPROCESSING_VERSION
from pipeline.slides.files import content_files


def file_digest(path: Path) -> str:
    """Of a file with those that belong to it, or of all files in a folder."""
    if path.is_dir():
        return hashlib.sha256(" ".join(sorted(map(file_digest, path.iterdir()))).encode()).hexdigest()
    return "".join(map(file_sha256, content_files(path)))


def cached(key: Iterable[object], compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    name = hashlib.sha256(repr([PREPROCESSING_VERSION, GRAPH_VERSION, *key]).encode()).hexdigest()
    path = cache_folder() / "features" / f"{name}.npz"
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return dict(stored)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        arrays, buffer = compute(), io.BytesIO()
    np.savez(buffer, **arrays)
    path.parent.mkdir(exist_ok=True)
    write_whole(path, buffer.getvalue())
    return arrays


def cached_measurements(image: Iterable[object], key: str, measure: Callable[[], Measurements]) -> Measurements:
    """`key` is a `feature_key`. Fresh measurements are rounded as stored ones are, so that both give one model."""
    path = cache_folder() / "features" / f"{hashlib.sha256(repr([key, *image]).encode()).hexdigest()}.npz"
    try:
        return unpack_measurements(path.read_bytes(), key)
    except (OSError, UnreadableError):
        packed = pack_measurements(measure(), key)
    path.parent.mkdir(exist_ok=True)
    write_whole(path, packed)
    return unpack_measurements(packed, key)
