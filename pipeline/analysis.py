"""The one analysis function: a slide in, findings out."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import ThreadpoolController

from pipeline.decision.assessment import assess
from pipeline.decision.mandate import Mandate, mandate_for_slide, mandate_for_still
from pipeline.decision.regions import find_regions
from pipeline.decision.scoring import FieldScore, score_field, sigmoid
from pipeline.decision.verdict import judge
from pipeline.decision.windows import scan_windows
from pipeline.encoders.runtime import Runtime
from pipeline.features.encoder_choice import encoder_identity, open_encoder
from pipeline.features.fields import MASK_DOWNSAMPLE, Extractor, Stopwatch, in_order
from pipeline.findings import Assessment, Findings, HeatMap, ScoredField
from pipeline.model.bundle import ARRAYS_FILE, load_bundle
from pipeline.model.card import PREPROCESSING_VERSION, STARTER, FeatureSource
from pipeline.slides.protocol import Slide
from pipeline.slides.scale import scale_problem
from pipeline.tissue.grid import Cell, Grid
from pipeline.tissue.survey import Survey, overview, survey

Progress = Callable[[float], None]


class Model:
    """A bundle with its encoder loaded, ready to analyze."""

    def __init__(self, folder: Path | None, runtime: Runtime) -> None:
        self.bundle = load_bundle(folder)
        self.card, self.threads = self.bundle.card, runtime.threads
        validated = self.card.validation.features.precision if self.card.validation else None
        if validated and runtime.precision == "auto" and (runtime.device, validated) != ("cuda", "int8"):
            runtime = replace(runtime, precision=validated)
        encoder = open_encoder(self.card.recipe, runtime, self.bundle.encoder_file)
        self.features = FeatureSource(
            encoder=encoder_identity(self.card.recipe, self.bundle.encoder_file),
            preprocessing_version=PREPROCESSING_VERSION,
            precision=encoder.precision,
        )
        self.extractor = Extractor(self.card.recipe, encoder, self.bundle.heads.relevance)
        self.device = encoder.device
        self.size_bytes = encoder.size_bytes + ((folder or STARTER) / ARRAYS_FILE).stat().st_size

    def mandate(self, slide: Slide, tissue: str | None) -> Mandate:
        if slide.is_whole_slide:
            return mandate_for_slide(self.card, self.bundle.heads.classifier, tissue, self.features)
        return mandate_for_still(self.card, self.bundle.heads.classifier, tissue)


def analyze(
    slide: Slide, model: Model, progress: Progress = lambda _share: None, tissue: str | None = None
) -> Findings:
    """`progress` hears the share done, often. It may raise to stop the analysis. `tissue` is the organ, if known."""
    started, stopwatch, card, mandate = time.perf_counter(), Stopwatch(), model.card, model.mandate(slide, tissue)
    surveyed, scores, grid = None, [], None
    with thread_pool(model.threads) as pool:
        if problem := scale_problem(slide, card.mpp):
            assessment = Assessment(obstacle=problem)
        else:
            with stopwatch.stage("survey"):
                surveyed = survey(slide, card.mpp * MASK_DOWNSAMPLE, pool, lambda: progress(0))
            grid = Grid.over(slide, card.recipe)
            scores = _score_fields(slide, model, surveyed, list(surveyed.cells(grid)), pool, stopwatch, progress)
            with stopwatch.stage("classify"):
                scores = scan_windows(scores, card, model.bundle.heads.classifier)
            scores = _with_ink(scores, surveyed.inked_mm2(grid))
            assessment = assess(scores, card, slide.condition.missing)
        with stopwatch.stage("overview"):
            picture = overview(slide, surveyed, pool, lambda: progress(1))
    judgment, condition = judge(assessment, mandate, card.rule), slide.condition
    is_scored = judgment.malignancy is not None
    is_one_field = not slide.is_whole_slide and sum(bool(score.fullness) for score in scores) == 1
    corrupt = [f"{len(condition.corrupt_tiles)} corrupt tiles could not be read."] if condition.corrupt_tiles else []
    return Findings(
        **vars(judgment),
        assessment=assessment,
        tissue=tissue,
        is_whole_slide=slide.is_whole_slide,
        score_is_probability=is_one_field and card.recipe.aggregation == "pool",
        corrupt_tiles=len(condition.corrupt_tiles),
        regions=find_regions(scores, judgment, mandate, card, grid, slide) if grid else [],
        notes=[*filter(None, [condition.missing]), *corrupt, *condition.notes],
        width_px=slide.width_px,
        height_px=slide.height_px,
        model=model.bundle.identity,
        device=model.device,
        seconds={**stopwatch.seconds, "total": time.perf_counter() - started},
        overview=picture,
        heat_map=_heat_map(scores, grid, surveyed) if grid and surveyed and is_scored else None,
        fields=[
            ScoredField(grid.box(s.cell), _probability(s, s.log_odds) if is_scored else None, s.fullness, s.patch_votes)
            for s in scores
            if grid and s.fullness
        ],
    )


@contextmanager
def thread_pool(threads: int) -> Iterator[Executor]:
    """Our threads have the cores to themselves: the pools of OpenCV and BLAS would only compete."""
    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(threads)
    try:
        with _native_pools().limit(limits=1):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)


_native_pools = cache(ThreadpoolController)


def _score_fields(
    slide: Slide,
    model: Model,
    surveyed: Survey,
    cells: list[Cell],
    pool: Executor,
    stopwatch: Stopwatch,
    progress: Progress,
) -> list[FieldScore]:
    def score(batch: list[Cell]) -> list[FieldScore]:
        fields = model.extractor.measure(slide, surveyed, batch, stopwatch)
        with stopwatch.stage("classify"):
            return [score_field(field, model.card, model.bundle.heads) for field in fields]

    size, scores = model.extractor.fields_per_batch, []
    for batch in in_order(pool, score, (cells[at : at + size] for at in range(0, len(cells), size)), 2 * model.threads):
        scores += batch
        progress(len(scores) / len(cells))
    return scores


def _with_ink(scores: list[FieldScore], inked_mm2: dict[Cell, float]) -> list[FieldScore]:
    """A field that lies wholly under ink was never read, so it is added here."""
    fields = {cell: FieldScore(cell, 0, 0) for cell in inked_mm2} | {score.cell: score for score in scores}
    return [replace(fields[cell], inked_mm2=inked_mm2.get(cell, 0)) for cell in sorted(fields)]


def _probability(score: FieldScore, log_odds: float | None) -> float | None:
    return None if log_odds is None or score.patches is None else float(sigmoid(log_odds))


def _heat_map(scores: list[FieldScore], grid: Grid, surveyed: Survey) -> HeatMap:
    cells = np.full((grid.rows, grid.columns), np.nan)
    for score in scores:
        cells[score.cell] = _probability(score, score.evidence)
    return HeatMap(cells, grid.cell_width_px, grid.cell_height_px, surveyed.wanted)
