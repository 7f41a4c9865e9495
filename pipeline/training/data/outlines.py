"""Reads outlines as QuPath exports them in GeoJSON, and turns them into each patch's share of tumor."""

import gzip
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from pipeline.arrays import Floats
from pipeline.errors import TrainingError
from pipeline.model.card import Label
from pipeline.tissue.grid import Grid
from pipeline.training.data.manifest import Row, raise_problems

MAX_BYTES = 100 * 2**20
TUMOR = ("tumor", "tumour", "malignant", "cancer", "carcinoma", "adenocarcinoma", "invasive", "in situ", "positive")
HARMLESS = ("normal", "benign", "stroma", "immune cells", "negative")
UNKNOWN = ("ignore*", "necrosis", "other")
SHARES = dict.fromkeys(TUMOR, 1.0) | dict.fromkeys(HARMLESS, 0.0) | dict.fromkeys(UNKNOWN, math.nan)
# QuPath's class for an area to work in.
REGION = "region*"
# Along one side of a patch.
SAMPLES = 8


class Outline(NamedTuple):
    tumor_share: float
    # The border and its holes, as x and y in pixels of the full-size image.
    rings: list[Floats]


def check_outlines(rows: Sequence[Row]) -> None:
    problems = []
    for row in rows:
        try:
            outlines = read_outlines(row.outlines) if row.outlines else []
            if row.label != Label.MALIGNANT and any(outline.tumor_share == 1 for outline in outlines):
                problems.append(f"{row.where}: it is labeled {row.label}, and its outlines show a tumor.")
        except TrainingError as error:
            problems.append(f"{row.where}: {error}")
    raise_problems(problems)


def read_outlines(path: Path) -> list[Outline]:
    """If no outline has a class, all show the tumor."""
    try:
        shapes = [
            (name, rings)
            for name, geometry in _annotations(json.loads(_content(path)))
            for rings in _polygons(geometry)
        ]
    except (
        OSError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        RecursionError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
    ):
        raise TrainingError(
            "Its outlines are not GeoJSON. In QuPath, choose File, Export objects as GeoJSON."
        ) from None
    shapes = [(name, rings) for name, rings in shapes if name != REGION]
    names = {name for name, _ in shapes}
    if names != {""} and (unknown := names - SHARES.keys()):
        which = f"the class {min(unknown)!r}" if min(unknown) else "no class, while others have one"
        raise TrainingError(f"One of its outlines has {which}. Use Tumor, Normal, Benign, Stroma or Ignore*.")
    return [Outline(SHARES.get(name, 1), rings) for name, rings in shapes]


def tumor_shares(outlines: Sequence[Outline], grid: Grid) -> Floats:
    """Where a tumor is outlined, the rest of the slide is harmless. Of two that overlap, the smaller outline counts."""
    rows, columns = grid.rows * grid.patch_grid[0], grid.columns * grid.patch_grid[1]
    size_px = np.array([grid.columns * grid.cell_width_px, grid.rows * grid.cell_height_px])
    outside = 0 if any(outline.tumor_share == 1 for outline in outlines) else math.nan
    canvas = np.full((rows * SAMPLES, columns * SAMPLES), outside, np.float32)
    for share, rings in sorted(outlines, key=lambda outline: -cv2.contourArea(outline.rings[0])):
        if np.abs(np.concatenate(rings) / size_px - 0.5).max() > 0.6:
            raise TrainingError("Its outlines reach beyond the slide. They belong to another file, or another scale.")
        cv2.fillPoly(canvas, [(ring / size_px * canvas.shape[::-1]).astype(np.int32) for ring in rings], (share,))
    return np.asarray(canvas.reshape(rows, SAMPLES, columns, SAMPLES).mean(axis=(1, 3)))


def _content(path: Path) -> bytes:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive, archive.open(archive.namelist()[0]) as member:
            content = member.read(MAX_BYTES + 1)
    else:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise TrainingError(f"Its outlines are larger than {MAX_BYTES // 2**20} MB. Export the annotations alone.")
    return content


def _annotations(exported: Any) -> Iterator[tuple[str, Any]]:
    """Each one's class and geometry, from a collection, a list or one feature. Cells and tiles are passed over."""
    if isinstance(exported, list) or "features" in exported:
        for feature in exported if isinstance(exported, list) else exported["features"]:
            yield from _annotations(feature)
        return
    about = exported.get("properties") or {}
    # Version 0.2 has the kind in the ID, and 0.3 spells it with an underscore.
    old_kind = (
        "detection" if exported.get("id") in ("PathDetectionObject", "PathCellObject", "PathTileObject") else None
    )
    if (about.get("objectType") or about.get("object_type") or old_kind or "annotation") == "annotation":
        given = about.get("classification") or ""
        name = given if isinstance(given, str) else given.get("name") or given["names"][0]
        yield name.partition(":")[0].strip().casefold(), exported.get("geometry", exported)
    yield from _annotations(about.get("childObjects", []))


def _polygons(geometry: Any) -> Iterator[list[Floats]]:
    """Points and lines enclose nothing."""
    if geometry["type"] == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _polygons(part)
    elif geometry["type"] in ("Polygon", "MultiPolygon"):
        for rings in [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]:
            if rings and rings[0]:
                yield [np.asarray_chkfinite(ring, np.float32)[:, [0, 1]].copy() for ring in rings]
