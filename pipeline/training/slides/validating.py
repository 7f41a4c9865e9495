"""From a bundle and diagnosed slides to the same classifier with slide thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.analysis import thread_pool
from pipeline.decision.mandate import model_refusal
from pipeline.decision.reasons import Unfamiliarity
from pipeline.decision.scoring import score_field
from pipeline.errors import TrainingError
from pipeline.model.bundle import Bundle, load_bundle
from pipeline.model.card import CARD_FILE, Card, Label, Thresholds
from pipeline.model.heads import Heads
from pipeline.training.data.classes import count_patients
from pipeline.training.data.examples import Example
from pipeline.training.data.manifest import Row
from pipeline.training.data.patients import refuse_training_patients
from pipeline.training.measuring.outcome import Outcome, Terms, ThresholdTest
from pipeline.training.progress import Track, silently
from pipeline.training.slides.diagnosed import DiagnosedSlide
from pipeline.training.slides.references import allow_usual_anomalies, fit_references, sample_fields
from pipeline.training.slides.saving import NO_STILL_VERDICTS, save_validated
from pipeline.training.slides.trials import Cohort, deal_folds

# Past this share of unfamiliar or anomalous fields, the model's references are not this lab's.
MAX_STRANGE_SHARE = 0.05
MIN_HARMLESS_PATIENTS_TO_REFIT = 8
REFITTED = "Familiarity and the anomaly check were fitted anew on the validation slides."


@dataclass(frozen=True)
class SlideValidation:
    bundle: Bundle
    terms: Terms
    track: Track = silently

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
            Cohort(slides, self.track, {**(left_out or {})}),
        )
        card, heads = self.bundle.card, self.bundle.heads
        with thread_pool(1):
            sampled = cohort.clear_fields(card)
            examples = [Example(slide.row, [sample_fields(fields, len(slides))]) for slide, fields in sampled]
            if refitted := self._refitted(examples):
                card, heads = refitted
                folds = deal_folds([example.row for example in examples])
                models = {
                    fold: fit_references([one for one in examples if folds[one.row.patient] != fold], card, heads)
                    for fold in set(folds.values())
                }
                trials = list(cohort.trials({patient: models[fold] for patient, fold in folds.items()}))
                card, trials = allow_usual_anomalies(card, trials)
            else:
                trials = list(cohort.trials({slide.row.patient: (card, heads) for slide in slides}))
        outcome = ThresholdTest(card, self.terms).run(trials, cohort.left_out)
        encoder_file = self.bundle.encoder_file if self.bundle.encoder_file.exists() else None
        save_validated(out, card, heads, encoder_file, outcome, slides, caveat)
        return outcome

    def _refitted(self, examples: Sequence[Example]) -> tuple[Card, Heads] | None:
        """The model with this lab's references, if its own would silence the lab's slides."""
        card, heads = self.bundle.card, self.bundle.heads
        if count_patients([one.row for one in examples])[1] < MIN_HARMLESS_PATIENTS_TO_REFIT:
            return None
        scores = [(one.row, score_field(field, card, heads)) for one in examples for field in one.views[0]]
        unfamiliar = [score.unfamiliar for _, score in scores]
        anomalous = [
            (own.anomaly or 0) > card.recipe.hlac.sigmas for row, own in scores if row.label != Label.MALIGNANT
        ]
        if max(np.mean(list(map(bool, unfamiliar))), np.mean(anomalous)) <= MAX_STRANGE_SHARE:
            return None
        # The thresholds for still images were set on another lab's colors, which familiarity no longer insists on.
        is_other_lab = unfamiliar.count(Unfamiliarity.COLORS) > card.rule.max_unfamiliar_share * len(unfamiliar)
        limits = card.limits.model_copy(update=NO_STILL_VERDICTS if is_other_lab else {})
        caveats = tuple(dict.fromkeys([*card.caveats, REFITTED]))
        return fit_references(examples, card.model_copy(update={"limits": limits, "caveats": caveats}), heads)

    def _check_replaceable(self, there: Bundle, out: Path) -> None:
        if there.card.validation and there.card.validation.thresholds != Thresholds():
            raise TrainingError(f"{out} holds a validated model, which may be in use. Give the new one another folder.")
        theirs, ours = there.heads.classifier, self.bundle.heads.classifier
        if not (theirs and ours and np.array_equal(theirs.weights, ours.weights)):
            raise TrainingError(f"{out} holds another model. Give the validated one a folder of its own.")
