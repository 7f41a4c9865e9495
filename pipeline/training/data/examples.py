"""Checks a manifest's images and measures their fields."""

import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.analysis import thread_pool
from pipeline.errors import HistogateError
from pipeline.features.fields import MASK_DOWNSAMPLE, Extractor, Field, Stopwatch, in_order
from pipeline.features.views import training_views
from pipeline.model.card import QUALITY_VERSION, Recipe
from pipeline.slides.protocol import Box, Slide
from pipeline.slides.scale import scale_problem
from pipeline.tissue.grid import Grid, patch_offsets
from pipeline.tissue.survey import survey
from pipeline.training.data.cache import cached_views, file_digest
from pipeline.training.data.manifest import Row, without_repeats
from pipeline.training.progress import Track
from pipeline.training.seed import SEED

FIELDS_PER_SLIDE = 24
FIELD_PATCHES = (2, 8)

# Opens a file or folder; the second argument is the pixel size, for an image that states none.
Opener = Callable[[Path, float | None], Slide]


class Inspected(NamedTuple):
    row: Row
    mpp: float
    width_um: float
    height_um: float
    is_whole_slide: bool
    digest: str


@dataclass(frozen=True)
class Example:
    row: Row
    # The fields as they are, and then as each augmentation shows them.
    views: list[list[Field]]
    is_whole_slide: bool = False


def inspect_rows(
    rows: Sequence[Row], opener: Opener, threads: int, track: Track
) -> tuple[list[Inspected], dict[Row, str]]:
    """Also returns the rows that cannot be learned from, with the reason. A repeat of a row is dropped."""

    def inspect(row: Row) -> Inspected | str:
        try:
            slide = opener(row.path, row.mpp)
            if (size := slide.pixel_size) is None:
                return "the pixel size is unknown. Add an mpp column, or give --mpp."
            box = Box(0, 0, slide.width_px, slide.height_px)
            digest = (
                file_digest(row.path)
                if slide.is_whole_slide
                else hashlib.sha256(slide.read(box, box.width, box.height).pixels.tobytes()).hexdigest()
            )
        except HistogateError as error:
            return str(error)
        return Inspected(row, max(size), box.width * size.x_um, box.height * size.y_um, slide.is_whole_slide, digest)

    with thread_pool(threads) as pool:
        outcomes = list(track(in_order(pool, inspect, rows, 2 * threads), len(rows), "Checking images"))
    images = {outcome.row: outcome for outcome in outcomes if isinstance(outcome, Inspected)}
    unusable = {row: outcome for row, outcome in zip(rows, outcomes, strict=True) if isinstance(outcome, str)}
    return [images[row] for row in without_repeats({row: image.digest for row, image in images.items()})], unusable


def fit_scale(recipe: Recipe, images: Sequence[Inspected]) -> Recipe:
    """The recipe's scale if the images allow it, and fields about the size of a typical image."""
    own_mpp = float(np.percentile([image.mpp for image in images], 50, method="higher"))
    width_um, height_um = np.median([(image.width_um, image.height_um) for image in images], axis=0)
    mpp = max(own_mpp, min(recipe.mpp or 0, math.floor(min(width_um, height_um) / recipe.patch_px * 100) / 100))
    stills = [image for image in images if not image.is_whole_slide]
    if not stills:
        return recipe.model_copy(update={"mpp": mpp})
    sides_px = np.median([(image.width_um, image.height_um) for image in stills], axis=0) / mpp
    patch_count = math.prod(len(patch_offsets(round(side), recipe.patch_px)) for side in sides_px)
    return recipe.model_copy(
        update={"mpp": mpp, "field_patches": int(np.clip(round(patch_count**0.5), *FIELD_PATCHES))}
    )


def measure_rows(
    rows: Sequence[Row],
    opener: Opener,
    extractor: Extractor,
    threads: int,
    track: Track,
    cache_key: Sequence[object] = (),
    fields_per_slide: int = FIELDS_PER_SLIDE,
) -> list[Example]:
    """A row that is too coarse for the recipe has no fields."""
    recipe = extractor.recipe
    settings = recipe.model_dump(exclude={"pca", "filter", "aggregation", "feature_anomaly"}, mode="json")
    settings["hlac"] |= {"contribution": None, "sigmas": None}
    filter_key = extractor.relevance and hashlib.sha256(extractor.relevance.weights.tobytes()).hexdigest()

    def measure(row: Row) -> Example:
        key = [file_digest(row.path), row.mpp, settings, filter_key, QUALITY_VERSION, fields_per_slide, *cache_key]
        views = cached_views(key, lambda: _measure_views(opener(row.path, row.mpp), extractor, fields_per_slide))
        return Example(row, views)

    with thread_pool(threads) as pool:
        return list(track(in_order(pool, measure, rows, 2 * threads), len(rows), "Measuring fields"))


def _measure_views(slide: Slide, extractor: Extractor, fields_per_slide: int) -> list[list[Field]]:
    recipe = extractor.recipe
    if scale_problem(slide, recipe.scale_mpp):
        return [[]]
    with ThreadPoolExecutor(1) as pool:
        surveyed = survey(slide, recipe.scale_mpp * MASK_DOWNSAMPLE, pool, lambda: None)
    grid = Grid.over(slide, recipe)
    cells = list(surveyed.cells(grid))
    if slide.is_whole_slide:
        # Stills show no edges of tissue, so a model that will meet other labs' slides must learn them here.
        full = [cell for cell in cells if recipe.travel or surveyed.crop(grid.box(cell)).mean() > 0.5] or cells
        cells = [full[index] for index in sorted(np.random.default_rng(SEED).permutation(len(full))[:fields_per_slide])]
    views = training_views(recipe, is_whole_slide=slide.is_whole_slide)
    return [extractor.measure(slide, surveyed, cells, Stopwatch(), view) for view in views]
