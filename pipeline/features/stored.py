"""A slide's measurements as bytes, to train and validate on once its pixels are gone. No pickle."""

import hashlib
import io
import json
import zipfile
from dataclasses import asdict
from typing import Any

import numpy as np

from pipeline.arrays import Floats, Pixels
from pipeline.errors import UnreadableError
from pipeline.features.examination import Measurements
from pipeline.features.fields import Field
from pipeline.findings import Flaws
from pipeline.model.card import FeatureSource, Recipe
from pipeline.model.heads import Svm

STORED_VERSION = 1
# These decide only what is fitted to the measurements.
FITTING_OPTIONS = {"augment", "pca", "filter", "aggregation", "feature_anomaly", "travel"}
NUMBERS = ("tissue_mm2", "unread_mm2", "unfiltered_weight", "spoiled_share")
PAIRS = ("cell", "patch_grid")
VECTORS = ("colors", "palette", "hlac")


def feature_key(recipe: Recipe, source: FeatureSource, relevance: Svm | None) -> str:
    """32 hex digits that say how features are made. Only measurements with the same key may be used together."""
    # Without defaults, so that an option that a later release adds leaves stored features usable.
    options = recipe.model_dump(mode="json", exclude=FITTING_OPTIONS | {"hlac"}, exclude_defaults=True)
    hlac = recipe.hlac.model_dump(mode="json", exclude={"contribution", "sigmas"})
    relevance_digest = relevance and hashlib.sha256(relevance.weights.tobytes()).hexdigest()
    described = json.dumps([STORED_VERSION, source.model_dump(), options, hlac, relevance_digest], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def pack_measurements(measured: Measurements, key: str) -> bytes:
    """Each feature takes one byte, spread over the range that it has on this slide."""
    fields, buffer = measured.fields, io.BytesIO()
    header = {"version": STORED_VERSION, "key": key, "flaws": asdict(measured.flaws)}
    levels, scale = _rounded([field.features for field in fields if len(field.weights)])
    no_places = np.empty((0, 2), int)
    np.savez(
        buffer,
        header=np.array(json.dumps(header, default=np.generic.item).encode()),
        numbers=np.array([[getattr(field, name) for name in NUMBERS] for field in fields], float),
        pairs=np.array([[getattr(field, name) for name in PAIRS] for field in fields], np.int32),
        counts=np.array([(len(field.places), len(field.dropped_places)) for field in fields], np.int32).reshape(-1, 2),
        colors=np.array([field.colors for field in fields], np.float32),
        palette=np.array([field.palette for field in fields], np.float32),
        # HLAC's distance from its subspace is a small difference of large numbers.
        hlac=np.array([field.hlac for field in fields], float),
        places=np.concatenate([no_places, *(field.places for field in fields)]).astype(np.uint16),
        dropped_places=np.concatenate([no_places, *(field.dropped_places for field in fields)]).astype(np.uint16),
        weights=np.concatenate([[], *(field.weights for field in fields)]).astype(np.float32),
        levels=levels,
        scale=scale,
    )
    return buffer.getvalue()


def unpack_measurements(packed: bytes, key: str) -> Measurements:
    """Refuses measurements that were packed under another key."""
    try:
        with np.load(io.BytesIO(packed), allow_pickle=False) as stored:
            arrays = dict(stored)
        header = json.loads(arrays["header"].item())
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UnreadableError("The stored features are damaged.") from error
    if (header["version"], header["key"]) != (STORED_VERSION, key):
        raise UnreadableError("The stored features were made in another way than this model's.")
    lowest, step = arrays["scale"]
    features, weights = arrays["levels"] * step + lowest, arrays["weights"].astype(float)
    places, dropped_places = arrays["places"].astype(int), arrays["dropped_places"].astype(int)
    starts = [[0, 0], *np.cumsum(arrays["counts"], axis=0).tolist()]
    fields = []
    for index, (numbers, pairs) in enumerate(zip(arrays["numbers"].tolist(), arrays["pairs"].tolist(), strict=True)):
        kept, dropped = map(slice, starts[index], starts[index + 1])
        own: dict[str, Any] = dict(zip(NUMBERS + PAIRS, [*numbers, *map(tuple, pairs)], strict=True))
        own |= {name: arrays[name][index] for name in VECTORS}
        own |= {"places": places[kept], "weights": weights[kept], "features": features[kept]}
        fields.append(Field(**own, dropped_places=dropped_places[dropped]))
    return Measurements(fields, Flaws(**header["flaws"]))


def _rounded(parts: list[Floats]) -> tuple[Pixels, Floats]:
    """Also returns each feature's lowest value and step."""
    if not parts:
        return np.empty((0, 0), np.uint8), np.empty((2, 0), np.float32)
    lowest = np.min([part.min(axis=0) for part in parts], axis=0)
    step = np.maximum((np.max([part.max(axis=0) for part in parts], axis=0) - lowest) / 255, 1e-30)
    levels = np.concatenate([((part - lowest) / step).round().astype(np.uint8) for part in parts])
    return levels, np.array([lowest, step], np.float32)
