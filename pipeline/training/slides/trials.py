"""Reads diagnosed slides one at a time, and scores them as `analyze` would."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context

import cv2
from threadpoolctl import threadpool_limits

from pipeline.analysis import assess_fields
from pipeline.decision.assessment import is_other_stain
from pipeline.decision.reasons import Reason
from pipeline.errors import HistogateError, NotAnalyzableError
from pipeline.features.fields import Field
from pipeline.findings import Judgment
from pipeline.model.card import Card, Label
from pipeline.model.heads import Heads
from pipeline.training.data.manifest import Row
from pipeline.training.fitting.svm import patient_folds
from pipeline.training.measuring.metrics import Trial
from pipeline.training.measuring.score_maps import score_map
from pipeline.training.progress import Track
from pipeline.training.slides.diagnosed import DiagnosedSlide

MAX_SPOILED_SHARE = 0.5
# A process takes a few seconds to start, and some hundred MB.
MIN_SLIDES_PER_PROCESS, MAX_PROCESSES = 50, 8
SLIDES_AT_ONCE = 25


def try_slide(slide: DiagnosedSlide, card: Card, heads: Heads) -> Trial:
    """The trial has no verdict yet."""
    measured = slide.load()
    assessment, scores = assess_fields(measured.fields, measured.flaws, card, heads)
    return Trial(slide.row, assessment, Judgment(), is_whole_slide=True, score_map=score_map(scores))


def try_slides(tasks: Sequence[tuple[DiagnosedSlide, Card, Heads]], processes: int = 1) -> Iterator[Trial | str]:
    """In order, each slide's trial or why it cannot be read. For several processes, its `load` must be picklable."""
    if (processes := min(processes, MAX_PROCESSES, len(tasks) // MIN_SLIDES_PER_PROCESS)) < 2:
        yield from map(_try_or_explain, tasks)
        return
    # Scoring is many small steps, so threads would only wait for the interpreter.
    pool = ProcessPoolExecutor(processes, get_context("spawn"), _use_one_thread)
    try:
        yield from pool.map(_try_or_explain, tasks, chunksize=SLIDES_AT_ONCE)
    finally:
        pool.shutdown(cancel_futures=True)


def _use_one_thread() -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)


def _try_or_explain(task: tuple[DiagnosedSlide, Card, Heads]) -> Trial | str:
    try:
        return try_slide(*task)
    except HistogateError as error:
        return str(error)


def deal_folds(rows: Sequence[Row]) -> dict[str, int]:
    """Each patient's fold. The folds have even shares of the patients with cancer."""
    patients = sorted({row.patient for row in rows})
    with_cancer = {row.patient for row in rows if row.label == Label.MALIGNANT}
    splits = patient_folds(patients, [patient in with_cancer for patient in patients])
    return {patients[index]: fold for fold, (_, test) in enumerate(splits) for index in test}


@dataclass(frozen=True)
class Cohort:
    """A slide that cannot be used moves to `left_out`, with the reason, and is not read again."""

    slides: Sequence[DiagnosedSlide]
    track: Track
    left_out: dict[Row, str] = field(default_factory=dict)
    processes: int = 1

    def clear_fields(self, card: Card) -> Iterator[tuple[DiagnosedSlide, list[Field]]]:
        """The fields that can be learned from."""
        for slide in self._remaining("Sampling tissue"):
            try:
                yield slide, _clear_fields(slide, card)
            except HistogateError as error:
                self.left_out[slide.row] = str(error)

    def trials(self, models: Mapping[str, tuple[Card, Heads]]) -> Iterator[Trial]:
        """`models` has the one that judges each patient."""
        slides = [slide for slide in self.slides if slide.row not in self.left_out]
        tried = try_slides([(slide, *models[slide.row.patient]) for slide in slides], self.processes)
        for slide, trial in zip(slides, self.track(tried, len(slides), "Scoring slides"), strict=True):
            if isinstance(trial, str):
                self.left_out[slide.row] = trial
            else:
                yield trial

    def _remaining(self, work: str) -> Iterator[DiagnosedSlide]:
        slides = [slide for slide in self.slides if slide.row not in self.left_out]
        return iter(self.track(slides, len(slides), work))


def _clear_fields(slide: DiagnosedSlide, card: Card) -> list[Field]:
    measured = slide.load()
    if is_other_stain(card, measured.flaws.looks_like_he):
        raise NotAnalyzableError("The stain does not look like H&E.")
    with_tissue = [own for own in measured.fields if len(own.weights)]
    if not (clear := [own for own in with_tissue if own.spoiled_share <= MAX_SPOILED_SHARE]):
        raise NotAnalyzableError((Reason.ALL_SPOILED if with_tissue else Reason.NO_TISSUE).sentence())
    return clear
