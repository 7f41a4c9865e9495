"""From a bundle and diagnosed slides to the same classifier with slide thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.analysis import thread_pool
from pipeline.decision.mandate import model_refusal
from pipeline.decision.scoring import score_field
from pipeline.errors import TrainingError
from pipeline.model.bundle import Bundle, load_bundle
from pipeline.model.card import CARD_FILE, Card, Label, Thresholds
from pipeline.model.heads import Heads
from pipeline.training.data.classes import count_patients
from pipeline.training.data.examples import Example
from pipeline.training.data.manifest import Row
from pipeline.training.data.patients import refuse_training_patients
from pipeline.training.measuring.metrics import Trial
from pipeline.training.measuring.outcome import Outcome, Terms, ThresholdTest
from pipeline.training.progress import Track, silently
from pipeline.training.slides.diagnosed import DiagnosedSlide
from pipeline.training.slides.references import (
    allow_usual_anomalies,
    sample_fields,
    tumor_fields,
    with_familiarity,
    with_slide_anomaly,
)
from pipeline.training.slides.saving import save_validated
from pipeline.training.slides.trials import Cohort, deal_folds

# Past this share of unfamiliar or anomalous fields, the model's references are not this lab's.
MAX_STRANGE_SHARE = 0.05
MIN_HARMLESS_PATIENTS_TO_REFIT = 8


@dataclass(frozen=True)
class SlideValidation:
    bundle: Bundle
    terms: Terms
    track: Track = silently
    # For scoring the slides.
    processes: int = 1

    def check(self, rows: Sequence[Row], out: Path) -> str | None:
        """Refuses what it can before any slide is read. Returns a caveat if it cannot tell the training patients."""
        if refusal := model_refusal(self.bundle.card, self.bundle.heads.classifier):
            raise TrainingError(f"This model cannot be validated. {refusal}")
        if (out / CARD_FILE).exists():
            self._check_replaceable(load_bundle(out), out)
        return refuse_training_patients(rows, self.bundle.card)

    def run(self, slides: Sequence[DiagnosedSlide], out: Path, left_out: dict[Row, str] | None = None) -> Outcome:
        """`left_out` has rows that are already known to be unusable, with the reason."""
        caveat, cohort = (
            self.check([slide.row for slide in slides], out),
            Cohort(slides, self.track, {**(left_out or {})}, self.processes),
        )
        with thread_pool(1):
            card, heads, trials = self._adapted(cohort)
        outcome = ThresholdTest(card, self.terms).run(trials, cohort.left_out)
        encoder_file = self.bundle.encoder_file if self.bundle.encoder_file.exists() else None
        save_validated(out, card, heads, encoder_file, outcome, slides, caveat)
        return outcome

    def _adapted(self, cohort: Cohort) -> tuple[Card, Heads, list[Trial]]:
        """Whichever check would silence the lab's slides learns from them. Each is then tried by a fold without it."""
        card, heads = self.bundle.card, self.bundle.heads
        examples = _sample(cohort, card, heads)
        is_unfamiliar, is_anomalous = _needs_refit(examples, card, heads)
        if not (is_unfamiliar or is_anomalous):
            return card, heads, list(cohort.trials({slide.row.patient: (card, heads) for slide in cohort.slides}))

        def refit(own: Sequence[Example]) -> tuple[Card, Heads]:
            widened = with_familiarity(own, card, heads, widen=True) if is_unfamiliar else heads
            return with_slide_anomaly(own, card, widened) if is_anomalous else (card, widened)

        folds = deal_folds([example.row for example in examples])
        models = {
            fold: refit([one for one in examples if folds[one.row.patient] != fold]) for fold in {*folds.values()}
        }
        trials = list(cohort.trials({patient: models[fold] for patient, fold in folds.items()}))
        final_card, final_heads = refit(examples)
        final_card, trials = allow_usual_anomalies(final_card, trials)
        return final_card, final_heads, trials

    def _check_replaceable(self, there: Bundle, out: Path) -> None:
        if there.card.validation and there.card.validation.thresholds != Thresholds():
            raise TrainingError(f"{out} holds a validated model, which may be in use. Give the new one another folder.")
        theirs, ours = there.heads.classifier, self.bundle.heads.classifier
        if not (theirs and ours and np.array_equal(theirs.weights, ours.weights)):
            raise TrainingError(f"{out} holds another model. Give the validated one a folder of its own.")


def _sample(cohort: Cohort, card: Card, heads: Heads) -> list[Example]:
    assert heads.classifier
    examples, count = [], len(cohort.slides)
    for slide, fields in cohort.clear_fields(card):
        tumor = tumor_fields(fields, count, card, heads.classifier) if slide.row.label == Label.MALIGNANT else []
        examples.append(Example(slide.row, [sample_fields(fields, count) + tumor]))
    return examples


def _needs_refit(examples: Sequence[Example], card: Card, heads: Heads) -> tuple[bool, bool]:
    """For familiarity, and for the anomaly check. One that an earlier validation fitted may know these very slides."""
    if count_patients([example.row for example in examples])[1] < MIN_HARMLESS_PATIENTS_TO_REFIT:
        return False, False
    scores = [(one.row, score_field(field, card, heads)) for one in examples for field in one.views[0]]
    unfamiliar = [bool(score.unfamiliar) for _, score in scores]
    anomalous = [(own.anomaly or 0) > card.recipe.hlac.sigmas for row, own in scores if row.label != Label.MALIGNANT]
    return (
        heads.unlike_validation is not None or bool(np.mean(unfamiliar) > MAX_STRANGE_SHARE),
        heads.unlike_harmless_slides_hlac is not None or bool(np.mean(anomalous) > MAX_STRANGE_SHARE),
    )
