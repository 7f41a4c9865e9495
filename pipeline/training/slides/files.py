"""A manifest's whole slides as diagnosed slides. Each is measured once, and then read from the cache."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.analysis import measure_slide, thread_pool
from pipeline.errors import HistogateError, NotAnalyzableError
from pipeline.features.examination import Measurements
from pipeline.features.fields import Extractor
from pipeline.features.stored import feature_key
from pipeline.model.card import FeatureSource
from pipeline.slides.scale import scale_problem
from pipeline.tissue.grid import Grid
from pipeline.tissue.survey import overview
from pipeline.training.data.cache import cached_measurements, file_digest
from pipeline.training.data.examples import Opener
from pipeline.training.data.manifest import Row, without_repeats
from pipeline.training.data.outlines import read_outlines, tumor_shares
from pipeline.training.measuring.score_maps import Backdrop
from pipeline.training.progress import Track
from pipeline.training.slides.diagnosed import DiagnosedSlide

# Adds to a whole slide's row what its header says. Raises if that is another tissue or stain.
WithHeader = Callable[[Row], Row]


def distinct_files(rows: Sequence[Row], opener: Opener, track: Track) -> dict[Row, Hashable]:
    """Each row with its file's digest. A file that cannot be opened repeats no other, and is left out later."""
    digests: dict[Row, Hashable] = {row: row for row in rows}
    for row in track(rows, len(rows), "Checking slides"):
        with suppress(OSError):
            digests[row] = file_digest(row.path)
    counts = Counter(digests.values())
    for row in [row for row, digest in digests.items() if counts[digest] > 1]:
        try:
            opener(row.path, row.mpp)
        except HistogateError:
            digests[row] = row
    return {row: digests[row] for row in without_repeats(digests)}


@dataclass(frozen=True)
class SlideFiles:
    opener: Opener
    with_header: WithHeader
    extractor: Extractor
    features: FeatureSource
    threads: int
    track: Track

    def measure(
        self, digests: Mapping[Row, Hashable], *, with_outlines: bool = False
    ) -> tuple[list[DiagnosedSlide], dict[Row, str]]:
        """Also returns the rows that cannot be used, with the reason."""
        slides, left_out = [], {}
        for row in self.track(digests, len(digests), "Measuring slides"):
            try:
                slides.append(self._diagnosed(row, digests[row], row.outlines if with_outlines else None))
            except HistogateError as error:
                left_out[row] = str(error)
        return slides, left_out

    def _diagnosed(self, row: Row, digest: Hashable, outlines: Path | None) -> DiagnosedSlide:
        slide, recipe = self.opener(row.path, row.mpp), self.extractor.recipe
        if problem := scale_problem(slide, recipe.scale_mpp):
            raise NotAnalyzableError(problem)
        if not slide.is_whole_slide:
            raise NotAnalyzableError("It is a still image of 2 mm² or less, and validation takes whole slides.")
        row = self.with_header(row)
        shares = (
            tumor_shares(read_outlines(outlines), Grid.over(slide, recipe)).astype(np.float16) if outlines else None
        )
        key = feature_key(recipe, self.features, self.extractor.relevance)
        cached = partial(cached_measurements, [digest, slide.pixel_size], key)
        cached(partial(measure_slide, slide, self.extractor, self.threads))
        return DiagnosedSlide(row, partial(cached, partial(self._measure, row)), shares, partial(self._backdrop, row))

    def _measure(self, row: Row) -> Measurements:
        """In case that the cache is emptied meanwhile."""
        return measure_slide(self.opener(row.path, row.mpp), self.extractor, self.threads)

    def _backdrop(self, row: Row) -> Backdrop:
        slide = self.opener(row.path, row.mpp)
        grid = Grid.over(slide, self.extractor.recipe)
        with thread_pool(self.threads) as pool:
            pixels = overview(slide, None, pool, lambda: None)
        rows, columns = grid.patch_grid
        return Backdrop(
            pixels, rows * slide.height_px / grid.cell_height_px, columns * slide.width_px / grid.cell_width_px
        )
