"""A new model beside the one in use, on patients that neither has learned from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.decision.mandate import mandate_for_slide
from pipeline.decision.verdict import judge
from pipeline.findings import Assessment, Judgment, Verdict
from pipeline.model.bundle import Bundle
from pipeline.model.card import SHIPPED, Validation
from pipeline.training.data.manifest import Row
from pipeline.training.data.patients import overlap_caveat, training_patients
from pipeline.training.measuring.metrics import BOOTSTRAP_ROUNDS, Trial, auc
from pipeline.training.measuring.outcome import Outcome
from pipeline.training.measuring.track_record import Patient
from pipeline.training.progress import Track
from pipeline.training.seed import SEED
from pipeline.training.slides.diagnosed import DiagnosedSlide
from pipeline.training.slides.trials import try_slides
from worker.local.held.methods import methods_of
from worker.local.held.slides import HeldSlide, patient_names

NO_BUNDLE = "Its bundle is not at hand, so it may have been trained on these patients. Name it in the settings."
# With fewer on a side, resampling says too little about the difference.
MIN_PATIENTS_FOR_INTERVAL = 10


@dataclass(frozen=True)
class Performance:
    """Each figure counts patients."""

    auc: float | None
    cancers_called_malignant: int
    cancers_called_benign: int
    harmless_called_benign: int
    harmless_called_malignant: int
    unanswered: int

    @classmethod
    def of(cls, patients: Sequence[Patient]) -> "Performance":
        counts = Counter((patient.has_cancer, patient.verdict) for patient in patients)
        return cls(
            auc(*([one.score for one in patients if one.has_cancer == side] for side in (True, False))),
            counts[True, Verdict.MALIGNANT],
            counts[True, Verdict.BENIGN],
            counts[False, Verdict.BENIGN],
            counts[False, Verdict.MALIGNANT],
            sum(patient.verdict == Verdict.INDETERMINATE for patient in patients),
        )


@dataclass(frozen=True)
class Comparison:
    model_in_use: str
    cancer_patients: int
    harmless_patients: int
    new: Performance
    in_use: Performance
    # The 95% interval of the new model's AUC less the other's.
    auc_gain: tuple[float, float] | None
    # Patients who are left out of both columns.
    trained_on_patients: int
    unscored_patients: int
    caveat: str | None


@dataclass(frozen=True)
class ModelInUse:
    identity: str
    # Without it, only its stored results are known.
    bundle: Bundle | None
    # Of the slides that it is compared on.
    feature_key: str

    def compare(
        self,
        outcome: Outcome,
        held: Mapping[Row, HeldSlide],
        slides: Sequence[DiagnosedSlide],
        track: Track,
        processes: int,
    ) -> Comparison:
        by_row = {slide.row: slide for slide in slides}
        names = [{name for one in own.slides for name in patient_names(held[one.row])} for own in outcome.patients]
        known = training_patients(set().union(*names), self.bundle.card) if self.bundle else set()
        unknown = [patient for patient, own in zip(outcome.patients, names, strict=True) if not own & known]
        rows = [one.row for patient in unknown for one in patient.slides]
        trials = {row: trial for row in rows if (trial := self._stored_trial(row, held[row]))}
        unscored = [by_row[row] for row in rows if row not in trials]
        trials |= self._score(unscored, outcome.validation, track, processes)
        new = [patient for patient in unknown if all(one.row in trials for one in patient.slides)]
        old = [Patient([trials[one.row] for one in patient.slides]) for patient in new]
        cancer_count = sum(patient.has_cancer for patient in new)
        return Comparison(
            model_in_use=self.identity,
            cancer_patients=cancer_count,
            harmless_patients=len(new) - cancer_count,
            new=Performance.of(new),
            in_use=Performance.of(old),
            auc_gain=_gain_interval(new, old),
            trained_on_patients=len(outcome.patients) - len(unknown),
            unscored_patients=len(unknown) - len(new),
            caveat=self._caveat(),
        )

    def _caveat(self) -> str | None:
        """A shipped model knows only public data."""
        if not self.bundle:
            return NO_BUNDLE
        return None if self.bundle.encoder_file.is_relative_to(SHIPPED) else overlap_caveat(self.bundle.card)

    def _stored_trial(self, row: Row, held: HeldSlide) -> Trial | None:
        if held.model != self.identity or held.score is None:
            return None
        return Trial(row, Assessment(malignancy=held.score), Judgment(Verdict(held.verdict or "")))

    def _score(
        self, slides: Sequence[DiagnosedSlide], validation: Validation, track: Track, processes: int
    ) -> dict[Row, Trial]:
        """Only if it would have made these very features."""
        if not (slides and self.bundle and self.feature_key in {own.key for own in methods_of(self.bundle)}):
            return {}
        card, heads = self.bundle.card, self.bundle.heads
        mandate = mandate_for_slide(card, heads.classifier, validation.tissue, validation.features)
        tried = try_slides([(slide, card, heads) for slide in slides], processes)
        return {
            trial.row: trial._replace(found=judge(trial.measured, mandate, card.rule))
            for trial in track(tried, len(slides), "Scoring with the model in use")
            if not isinstance(trial, str) and trial.measured.malignancy is not None
        }


def _gain_interval(new: Sequence[Patient], old: Sequence[Patient]) -> tuple[float, float] | None:
    """Patients are drawn with replacement, each with both of their scores."""
    scores = np.array([(one.score, other.score) for one, other in zip(new, old, strict=True)])
    has_cancer, random = np.array([one.has_cancer for one in new], bool), np.random.default_rng(SEED)
    sides = scores[has_cancer], scores[~has_cancer]
    if min(map(len, sides)) < MIN_PATIENTS_FOR_INTERVAL:
        return None
    gains = []
    for _ in range(BOOTSTRAP_ROUNDS):
        cancer, harmless = (random.choice(side, len(side)).T.tolist() for side in sides)
        gains.append((auc(cancer[0], harmless[0]) or 0) - (auc(cancer[1], harmless[1]) or 0))
    low, high = np.percentile(gains, [2.5, 97.5]).tolist()
    return low, high
