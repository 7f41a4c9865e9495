"""Features on disk, keyed by the image's content and by all that went into measuring it."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pipeline.arrays import Floats
from pipeline.digests import file_sha256
from pipeline.encoders.backbones import GRAPH_VERSION, cache_folder, write_whole
from pipeline.errors import UnreadableError
from pipeline.features.examination import Measurements
from pipeline.features.fields import Field
from pipeline.features.stored import PAIRS, pack_measurements, unpack_measurements
from pipeline.model.card import PREPROCESSING_VERSION
from pipeline.slides.files import content_files

Cached = TypeVar("Cached")
Views = list[list[Field]]


def file_digest(path: Path) -> str:
    """Of a file with those that belong to it, or of all files in a folder."""
    if path.is_dir():
        return hashlib.sha256(" ".join(sorted(map(file_digest, path.iterdir()))).encode()).hexdigest()
    return "".join(map(file_sha256, content_files(path)))


def cached_features(key: Iterable[object], compute: Callable[[], Floats]) -> Floats:
    return _cached(_versioned(key), lambda: _pack(features=compute()), lambda packed: _unpack(packed)["features"])


def cached_views(key: Iterable[object], measure: Callable[[], Views]) -> Views:
    """A few fields of an image, in full precision."""
    return _cached(_versioned(key), lambda: _pack_views(measure()), _unpack_views)


def cached_measurements(image: Iterable[object], key: str, measure: Callable[[], Measurements]) -> Measurements:
    """`key` is a `feature_key`. Fresh measurements are rounded as stored ones are, so that both give one model."""
    return _cached([key, *image], lambda: pack_measurements(measure(), key), partial(unpack_measurements, key=key))


def _versioned(key: Iterable[object]) -> list[object]:
    return [PREPROCESSING_VERSION, GRAPH_VERSION, *key]


def _cached(key: list[object], make: Callable[[], bytes], unpack: Callable[[bytes], Cached]) -> Cached:
    path = cache_folder() / "features" / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.npz"
    try:
        return unpack(path.read_bytes())
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, UnreadableError):
        packed = make()
    path.parent.mkdir(exist_ok=True)
    write_whole(path, packed)
    return unpack(packed)


def _pack(**arrays: Any) -> bytes:
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def _unpack(packed: bytes) -> dict[str, Floats]:
    with np.load(io.BytesIO(packed)) as stored:
        return dict(stored)


def _pack_views(views: Views) -> bytes:
    numbered = enumerate(field for view in views for field in view)
    arrays = {f"{index}.{name}": array for index, field in numbered for name, array in vars(field).items()}
    return _pack(counts=[len(view) for view in views], **arrays)


def _unpack_views(packed: bytes) -> Views:
    arrays = _unpack(packed)

    def field_at(index: int) -> Field:
        stored: dict[str, Any] = {column.name: arrays[f"{index}.{column.name}"] for column in fields(Field)}
        stored |= {name: array.item() for name, array in stored.items() if array.ndim == 0}
        stored |= {name: tuple(stored[name].tolist()) for name in PAIRS}
        return Field(**stored)

    starts = [0, *np.cumsum(arrays["counts"]).tolist()]
    return [list(map(field_at, range(start, end))) for start, end in pairwise(starts)]
