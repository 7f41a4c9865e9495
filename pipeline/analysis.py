"""The one analysis function: a slide in, findings out."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
from threadpoolctl import ThreadpoolController

from pipeline.decision.assessment import assess, assess_flaws, is_other_stain
from pipeline.decision.locating import Scoring, locate
from pipeline.decision.mandate import Mandate, mandate_for_slide, mandate_for_still
from pipeline.decision.reasons import Reason
from pipeline.decision.scoring import FieldScore, score_field
from pipeline.decision.verdict import judge
from pipeline.decision.windows import scan_windows
from pipeline.encoders.runtime import Runtime
from pipeline.features.encoder_choice import feature_source, open_encoder
from pipeline.features.examination import Examination, Measurements, Progress
from pipeline.features.fields import Extractor, Field, Stopwatch
from pipeline.findings import Assessment, Findings, Flaws, ModelIdentity, Verdict
from pipeline.model.bundle import ARRAYS_FILE, load_bundle
from pipeline.model.card import (
    QUALITY_VERSION,
    STARTER,
    Card,
    Thresholds,
    VerdictRule,
)
from pipeline.model.heads import Heads
from pipeline.overrides import Override
from pipeline.slides.protocol import Slide
from pipeline.slides.scale import scale_problem, size_problem
from pipeline.tissue.grid import Grid
from pipeline.tissue.survey import overview

FieldListener = Callable[[Field], None]


@dataclass(frozen=True)
class NoModel:
    """Stands in where no model suits an image, which then gets its quality result alone."""

    threads: int
    reason: str = Reason.NO_MODEL.sentence()
    identity = ModelIdentity("quality-only", str(QUALITY_VERSION))
    device = "cpu"
    rule = VerdictRule()
    recipe = None

    def mandate(self, _slide: Slide, _tissue: str | None) -> Mandate:
        return Mandate(Thresholds(), self.reason, shows_scores=False)

    def scale_problem(self, slide: Slide) -> str | None:
        return size_problem(slide)

    def score(
        self, _examination: Examination, _stopwatch: Stopwatch, _keep: list[Field] | None, _on_field: FieldListener
    ) -> Scoring | None:
        return None


class Model:
    """A bundle with its encoder loaded, ready to analyze."""

    def __init__(self, folder: Path | None, runtime: Runtime) -> None:
        self.bundle = load_bundle(folder)
        self.card, self.threads = self.bundle.card, runtime.threads
        self.identity, self.rule, self.recipe = self.bundle.identity, self.card.rule, self.card.recipe
        validated = self.card.validation.features.precision if self.card.validation else None
        if validated and runtime.precision == "auto" and (runtime.device, validated) != ("cuda", "int8"):
            runtime = replace(runtime, precision=validated)
        encoder = open_encoder(self.card.recipe, runtime, self.bundle.encoder_file)
        self.features = feature_source(self.card.recipe, self.bundle.encoder_sha256, encoder.precision)
        self.extractor = Extractor(self.card.recipe, encoder, self.bundle.heads.relevance)
        self.device = encoder.device
        self.size_bytes = encoder.size_bytes + ((folder or STARTER) / ARRAYS_FILE).stat().st_size

    def mandate(self, slide: Slide, tissue: str | None) -> Mandate:
        if slide.is_whole_slide:
            return mandate_for_slide(self.card, self.bundle.heads.classifier, tissue, self.features)
        return mandate_for_still(self.card, self.bundle.heads.classifier, tissue)

    def scale_problem(self, slide: Slide) -> str | None:
        return scale_problem(slide, self.card.mpp)

    def score(
        self, examination: Examination, stopwatch: Stopwatch, keep: list[Field] | None, on_field: FieldListener
    ) -> Scoring:
        card, heads, scores = self.card, self.bundle.heads, []
        is_still = not examination.slide.is_whole_slide
        is_wasted = is_other_stain(card, examination.quality.summary.looks_like_he)
        for field in () if is_wasted else examination.fields(self.extractor, self.threads):
            with stopwatch.stage("classify"):
                scores.append(score_field(field, card, heads, is_still=is_still))
            on_field(field)
            if keep is not None:
                keep.append(field)
        with stopwatch.stage("classify"):
            scores = scan_windows(scores, card, heads.classifier_for(is_still=is_still))
        return Scoring(card, Grid.over(examination.slide, card.recipe), scores, keep)


def analyze(
    slide: Slide,
    model: Model | NoModel,
    progress: Progress = lambda _share: None,
    tissue: str | None = None,
    keep: list[Field] | None = None,
    on_field: FieldListener = lambda _field: None,
) -> Findings:
    """`progress` hears the share done, often. It may raise to stop the analysis. `tissue` is the organ, if known.

    Features take memory, so they are dropped unless `keep` is given. That empty list then receives every field,
    and the table of patches has their features. `on_field` sees each field as it is measured, and takes no memory.
    """
    started, stopwatch, mandate = time.perf_counter(), Stopwatch(), model.mandate(slide, tissue)
    problem = model.scale_problem(slide)
    with thread_pool(model.threads) as pool:
        examination = None if size_problem(slide) else Examination(slide, model.recipe, pool, stopwatch, progress)
        scoring = model.score(examination, stopwatch, keep, on_field) if examination and not problem else None
        if examination and scoring and slide.is_whole_slide:
            _look_closer_if_benign(examination, scoring, mandate)
        with stopwatch.stage("overview"):
            picture = overview(slide, examination.survey if examination else None, pool, lambda: progress(1))
    flaws, quality = (examination.flaws(), examination.quality.summary) if examination else (None, None)
    if flaws and scoring:
        assessment = assess(scoring.scores, scoring.card, flaws)
    else:
        assessment = replace(assess_flaws(flaws) if flaws else Assessment(), obstacle=problem)
    condition = slide.condition
    corrupt = [f"{len(condition.corrupt_tiles)} corrupt tiles could not be read."] if condition.corrupt_tiles else []
    findings = Findings(
        **vars(judge(assessment, mandate, model.rule)),
        assessment=assessment,
        flaws=flaws,
        quality=quality,
        tissue=tissue,
        is_whole_slide=slide.is_whole_slide,
        corrupt_tiles=len(condition.corrupt_tiles),
        notes=[*filter(None, [condition.missing]), *corrupt, *condition.notes, *(quality.notes if quality else ())],
        width_px=slide.width_px,
        height_px=slide.height_px,
        model=model.identity,
        device=model.device,
        seconds={},
        overview=picture,
    )
    if examination:
        with stopwatch.stage("outline"):
            findings = locate(findings, examination, scoring, mandate)
    return replace(findings, seconds={**stopwatch.seconds, "total": time.perf_counter() - started})


def _look_closer_if_benign(examination: Examination, scoring: Scoring, mandate: Mandate) -> None:
    """The check of quality has too few samples to rule out a small blurred tumor. Only this verdict pays for more."""
    card = scoring.card
    if judge(assess(scoring.scores, card, examination.flaws()), mandate, card.rule).verdict == Verdict.BENIGN:
        examination.look_closer(card.mpp, card.rule.max_artifact_mm2)


def measure_slide(
    slide: Slide, extractor: Extractor, threads: int, progress: Progress = lambda _share: None
) -> Measurements:
    """For training, which has no model yet. The slide must have no `scale_problem`."""
    with thread_pool(threads) as pool:
        examination = Examination(slide, extractor.recipe, pool, Stopwatch(), progress)
        fields = list(examination.fields(extractor, threads))
    return Measurements(fields, examination.flaws())


def assess_fields(
    fields: Sequence[Field], flaws: Flaws, card: Card, heads: Heads, *, is_still: bool = False
) -> tuple[Assessment, list[FieldScore]]:
    """What `analyze` would make of a slide with these measurements."""
    scores = [score_field(field, card, heads, is_still=is_still) for field in fields]
    scores = scan_windows(scores, card, heads.classifier_for(is_still=is_still))
    return assess(scores, card, flaws), scores


@contextmanager
def thread_pool(threads: int) -> Iterator[Executor]:
    """Our threads have the cores to themselves: the pools of OpenCV and BLAS would only compete."""
    pool = ThreadPoolExecutor(threads)
    try:
        with _without_native_threads:
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _limit_native_threads() -> Iterator[None]:
    theirs = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with _native_pools().limit(limits=1):
            yield
    finally:
        cv2.setNumThreads(theirs)


_native_pools = cache(ThreadpoolController)
_without_native_threads = Override(_limit_native_threads)
