"""Reads diagnosed slides one at a time, and scores them as `analyze` would."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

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


def try_slide(slide: DiagnosedSlide, card: Card, heads: Heads) -> Trial:
    """The trial has no verdict yet."""
    measured = slide.load()
    assessment, scores = assess_fields(measured.fields, measured.flaws, card, heads)
    return Trial(slide.row, assessment, Judgment(), is_whole_slide=True, score_map=score_map(scores))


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

    def clear_fields(self, card: Card) -> Iterator[tuple[DiagnosedSlide, list[Field]]]:
        """The fields that can be learned from."""
        for slide in self._remaining("Sampling tissue"):
            try:
                yield slide, _clear_fields(slide, card)
            except HistogateError as error:
                self.left_out[slide.row] = str(error)

    def trials(self, models: Mapping[str, tuple[Card, Heads]]) -> Iterator[Trial]:
        """`models` has the one that judges each patient."""
        for slide in self._remaining("Scoring slides"):
            try:
                yield try_slide(slide, *models[slide.row.patient])
            except HistogateError as error:
                self.left_out[slide.row] = str(error)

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
