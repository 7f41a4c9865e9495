"""From a slide to the features of its fields. Analysis and training both measure through here."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress, islice, product
from typing import Self, TypeVar

import cv2
import numpy as np

from pipeline.arrays import Floats, Integers, Mask, Pixels
from pipeline.errors import ComputationError
from pipeline.features import color, hlac
from pipeline.features.encoder_choice import Encoder
from pipeline.features.pftas import pftas
from pipeline.model.card import Recipe
from pipeline.model.heads import Svm
from pipeline.slides.pixels import resample
from pipeline.slides.protocol import GLASS, Reading, Slide
from pipeline.tissue.grid import Cell, Grid, patch_offsets
from pipeline.tissue.mask import find_tissue
from pipeline.tissue.survey import Survey

# Tissue is found on a picture this many times coarser than the model's.
MASK_DOWNSAMPLE = 4
MIN_PATCH_TISSUE = 0.1

Item = TypeVar("Item")
Done = TypeVar("Done")


@dataclass(frozen=True)
class Field:
    cell: Cell
    tissue_mm2: float
    unread_mm2: float
    # How many rows and columns of patches would fit if it were all tissue.
    patch_grid: tuple[int, int]
    # The weight of its patches before the relevance filter.
    unfiltered_weight: float
    colors: Floats
    palette: Floats
    hlac: Floats
    # The next three have one row for each patch. Its place is a row and a column, and its weight its share of tissue.
    places: Integers
    weights: Floats
    features: Floats
    # Of the patches that the relevance filter dropped.
    dropped_places: Integers
    # How much of its tissue, fat aside, is blurred, folded or inked.
    spoiled_share: float = 0

    def only(self, kept: Mask) -> Self:
        dropped_places = np.concatenate([self.dropped_places, self.places[~kept]])
        per_patch = {name: getattr(self, name)[kept] for name in ("places", "weights", "features")}
        return replace(self, **per_patch, dropped_places=dropped_places)

    @property
    def coverage(self) -> float:
        return float(self.weights.sum() / math.prod(self.patch_grid))

    def pooled(self) -> Floats:
        return np.asarray(self.weights @ self.features / self.weights.sum())

    def with_context(self) -> Self:
        """Adds what color standardization took away, and HLAC. Repeating the six colors gives them weight."""
        context = np.concatenate([np.repeat(self.colors, 6), np.log1p(self.hlac / self.weights.mean())])
        return replace(self, features=np.hstack([self.features, np.tile(context, (len(self.features), 1))]))


class Stopwatch:
    """Seconds per stage, summed over threads."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        with self._lock:
            self.seconds.update({name: time.perf_counter() - started})


@dataclass(frozen=True)
class Extractor:
    recipe: Recipe
    encoder: Encoder
    relevance: Svm | None

    def measure(
        self,
        slide: Slide,
        surveyed: Survey,
        cells: Sequence[Cell],
        stopwatch: Stopwatch,
        alter: Callable[[Reading], Reading] | None = None,
    ) -> list[Field]:
        """The fields share their batches. `alter` lets training see them turned or compressed."""
        grid, fields, patches = Grid.over(slide, self.recipe), [], []
        for cell in cells:
            with stopwatch.stage("read"):
                reading = slide.read(grid.box(cell), grid.field_width_px, grid.field_height_px)
            wanted = (
                resample(surveyed.crop(grid.box(cell)).view(np.uint8), grid.field_width_px, grid.field_height_px) > 0
            )
            reading = Reading(reading.pixels, reading.unread & wanted)
            field, kept = self._prepare(cell, alter(reading) if alter else reading, surveyed.glass, stopwatch)
            fields.append(field)
            patches.append(kept)
        if not any(map(len, patches)):
            return fields
        with stopwatch.stage("features"):
            features = self.encoder.encode(np.concatenate(patches))
        if not np.isfinite(features).all():
            raise ComputationError(
                "The encoder returned values that are not numbers. Check the device, or set precision to float32."
            )
        ends = np.cumsum([len(kept) for kept in patches])
        fields = [replace(field, features=own) for field, own in zip(fields, np.split(features, ends), strict=False)]
        if self.relevance and self._filters_on_own_features:
            with stopwatch.stage("filter"):
                fields = [keep_relevant(field, self.relevance) for field in fields]
        return fields

    @property
    def fields_per_batch(self) -> int:
        return max(1, self.encoder.batch_size // self.recipe.field_patches**2)

    @property
    def _filters_on_own_features(self) -> bool:
        return self.recipe.filter_encoder == self.recipe.encoder

    def _prepare(self, cell: Cell, reading: Reading, glass: Floats, stopwatch: Stopwatch) -> tuple[Field, Pixels]:
        recipe = self.recipe
        with stopwatch.stage("patch"):
            pixels = _at_least_one_patch(reading.pixels, recipe.patch_px)
            tissue = _tissue_mask(pixels, recipe.scale_mpp, glass)
            lab = color.to_lab(pixels)
            ys, xs = (patch_offsets(side, recipe.patch_px) for side in pixels.shape[:2])
            windows = {
                (row, column): np.s_[y : y + recipe.patch_px, x : x + recipe.patch_px]
                for (row, y), (column, x) in product(enumerate(ys), enumerate(xs))
            }
            shares = {place: np.count_nonzero(tissue[own]) / recipe.patch_px**2 for place, own in windows.items()}
            places = found = [place for place, share in shares.items() if share >= MIN_PATCH_TISSUE]
            unfiltered_weight = sum(shares[place] for place in places)
        if places and self.relevance and not self._filters_on_own_features:
            with stopwatch.stage("filter"):
                decisions = self.relevance.decide(pftas(np.stack([pixels[windows[place]] for place in places])))
                places = list(compress(places, decisions[:, 0] > 0))
        kept = [windows[place] for place in places]
        with stopwatch.stage("hlac"):
            autocorrelation = hlac.describe(pixels, recipe.hlac)
        with stopwatch.stage("patch"):
            colors = color.stain_colors(lab, tissue)
            source = color.standardize(lab, colors) if recipe.standardize_color and kept else pixels
            pixel_mm2 = (recipe.scale_mpp / 1000) ** 2
            field = Field(
                cell=cell,
                tissue_mm2=float(np.count_nonzero(tissue) * pixel_mm2),
                unread_mm2=float(np.count_nonzero(reading.unread) * pixel_mm2),
                patch_grid=(len(ys), len(xs)),
                unfiltered_weight=unfiltered_weight,
                colors=colors,
                palette=color.palette(lab, tissue),
                hlac=autocorrelation,
                places=np.array(places, int).reshape(-1, 2),
                weights=np.array([shares[place] for place in places]),
                features=np.empty((len(kept), 0)),
                dropped_places=np.array([place for place in found if place not in places], int).reshape(-1, 2),
            )
            shape = (len(kept), recipe.patch_px, recipe.patch_px, 3)
            return field, np.array([source[window] for window in kept], np.uint8).reshape(shape)


def keep_relevant(field: Field, relevance: Svm) -> Field:
    return field.only(relevance.decide(field.features)[:, 0] > 0) if len(field.weights) else field


def in_order(pool: Executor, work: Callable[[Item], Done], items: Iterable[Item], ahead: int) -> Iterator[Done]:
    """Like `pool.map`, but only a few items are in flight, so memory does not grow with the slide."""
    waiting = iter(items)
    running: deque[Future[Done]] = deque(pool.submit(work, item) for item in islice(waiting, ahead))
    while running:
        done = running.popleft().result()
        running.extend(pool.submit(work, item) for item in islice(waiting, 1))
        yield done


def _at_least_one_patch(pixels: Pixels, patch_px: int) -> Pixels:
    if min(pixels.shape[:2]) >= patch_px:
        return pixels
    margins = [(0, max(0, patch_px - side)) for side in pixels.shape[:2]]
    return np.pad(pixels, [*margins, (0, 0)], constant_values=GLASS)


def _tissue_mask(pixels: Pixels, mpp: float, glass: Floats) -> Mask:
    height, width = pixels.shape[:2]
    small = resample(pixels, width // MASK_DOWNSAMPLE, height // MASK_DOWNSAMPLE)
    mask = find_tissue(small, mpp * MASK_DOWNSAMPLE, glass).view(np.uint8)
    return np.asarray(cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST)).view(bool)
