"""One slide's way from pixels to numbers: its survey and quality, and then its fields."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from pipeline.arrays import Mask
from pipeline.features.fields import MASK_DOWNSAMPLE, Extractor, Field, Stopwatch, in_order
from pipeline.findings import Flaws
from pipeline.model.card import Recipe
from pipeline.slides.protocol import Box, Slide
from pipeline.tissue.focus import can_judge_focus, find_veiled
from pipeline.tissue.grid import Cell, Grid
from pipeline.tissue.quality import check_quality
from pipeline.tissue.shapes import joined, pieces
from pipeline.tissue.survey import survey

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Measurements:
    """All that a model's heads need of a slide. They can be fitted and judged from this, without the pixels."""

    fields: list[Field]
    flaws: Flaws


class Examination:
    """Needs a slide whose pixel size can be believed. Its masks lie on the survey's grid."""

    def __init__(
        self, slide: Slide, recipe: Recipe | None, pool: Executor, stopwatch: Stopwatch, progress: Progress
    ) -> None:
        self.slide, self._pool, self._stopwatch, self._progress = slide, pool, stopwatch, progress
        with stopwatch.stage("survey"):
            self.survey = survey(
                slide, recipe.scale_mpp * MASK_DOWNSAMPLE if recipe else None, pool, lambda: progress(0)
            )
        with stopwatch.stage("quality"):
            self.quality = check_quality(slide, self.survey, pool, lambda: progress(0))
        self.blurred, self._dropped = self.quality.blurred, np.zeros_like(self.quality.tissue)

    def fields(self, extractor: Extractor, threads: int) -> Iterator[Field]:
        """Only a few are in memory at once."""
        grid, size = Grid.over(self.slide, extractor.recipe), extractor.fields_per_batch
        cells = list(self.survey.cells(grid))

        def measure(batch: list[Cell]) -> list[Field]:
            return extractor.measure(self.slide, self.survey, batch, self._stopwatch)

        starts = range(0, len(cells), size)
        batches = in_order(self._pool, measure, (cells[at : at + size] for at in starts), 2 * threads)
        for start, batch in zip(starts, batches, strict=True):
            for field in batch:
                for place in field.dropped_places:
                    self._dropped[self.window(grid.patch_box(field.cell, place))] = True
                yield replace(field, spoiled_share=self._spoiled_share(grid.box(field.cell)))
            self._progress((start + len(batch)) / len(cells))

    def look_closer(self, mpp: float, min_area_mm2: float) -> None:
        """Adds to `blurred` each larger stretch that the check of quality missed, as a model at this scale sees it."""
        solid = self.quality.tissue & ~self.quality.fat & ~self.quality.folded
        with self._stopwatch.stage("quality"):
            veiled = self.blurred | find_veiled(self.slide, solid, mpp, self._pool, lambda: self._progress(1))
        self.blurred = self.blurred | joined(pieces(veiled, min_area_mm2 / self.survey.pixel_mm2), veiled)

    def window(self, box: Box) -> tuple[slice, slice]:
        """The part of a mask that the box covers."""
        height, width = self._dropped.shape
        scale_y, scale_x = height / self.slide.height_px, width / self.slide.width_px
        return np.s_[
            int(box.y * scale_y) : math.ceil((box.y + box.height) * scale_y),
            int(box.x * scale_x) : math.ceil((box.x + box.width) * scale_x),
        ]

    def filtered(self) -> Mask:
        """Tissue that the relevance filter has dropped so far. Fat is what it is there to drop."""
        return self._dropped & self.quality.tissue & ~self.quality.fat & ~self._spoiled

    def flaws(self) -> Flaws:
        summary, pixel_mm2 = self.quality.summary, self.survey.pixel_mm2
        unseen = self.blurred | self.quality.folded | self.filtered()
        areas_px = cv2.connectedComponentsWithStats(unseen.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
        return Flaws(
            missing=self.slide.condition.missing,
            tissue_mm2=summary.tissue_mm2,
            inked_mm2=summary.inked_mm2,
            artifact_mm2=float(areas_px.sum() * pixel_mm2),
            largest_artifact_mm2=float(areas_px.max(initial=0) * pixel_mm2),
            needs_rescan=summary.needs_rescan,
            # A model that reads stills too coarse to show blur was trained on such stills.
            is_focus_unknown=summary.blurred_mm2 is None and (self.slide.is_whole_slide or can_judge_focus(self.slide)),
            looks_like_he=summary.looks_like_he,
        )

    @cached_property
    def _spoiled(self) -> Mask:
        return self.quality.blurred | self.quality.folded | self.quality.inked

    def _spoiled_share(self, box: Box) -> float:
        window = self.window(box)
        solid = self.quality.tissue[window] & ~self.quality.fat[window]
        return float(self._spoiled[window][solid].mean()) if solid.any() else 0
