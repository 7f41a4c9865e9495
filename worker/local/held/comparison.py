"""A new model beside the one in use, on patients that neither has learned from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.decision.mandate import mandate_for_slide
from pipeline.decision.verdict import judge
from pipeline.errors import HistogateError
from pipeline.findings import Assessment, Judgment, Verdict
from pipeline.model.bundle import Bundle
from pipeline.training.data.manifest import Row
from pipeline.training.data.patients import overlap_caveat, training_patients
from pipeline.training.measuring.metrics import BOOTSTRAP_ROUNDS, Trial, auc
from pipeline.training.measuring.outcome import Outcome
from pipeline.training.measuring.track_record import Patient
from pipeline.training.progress import Track
from pipeline.training.seed import SEED
from pipeline.training.slides.diagnosed import DiagnosedSlide
from pipeline.training.slides.trials import try_slide
from worker.local.held.methods import Method, methods_of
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

    def compare(
        self, outcome: Outcome, held: Mapping[Row, HeldSlide], slides: Sequence[DiagnosedSlide], track: Track
    ) -> Comparison:
        by_row = {slide.row: slide for slide in slides}
        names = [{name for one in own.slides for name in patient_names(held[one.row])} for own in outcome.patients]
        known = training_patients(set().union(*names), self.bundle.card) if self.bundle else set()
        unknown = [patient for patient, own in zip(outcome.patients, names, strict=True) if not own & known]
        new, old = [], []
        for patient in track(unknown, len(unknown), "Comparing with the model in use"):
            trials = [self._trial(by_row[one.row], held[one.row], outcome.validation.tissue) for one in patient.slides]
            if all(trials):
                new.append(patient)
                old.append(Patient(list(filter(None, trials))))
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
            caveat=overlap_caveat(self.bundle.card) if self.bundle else NO_BUNDLE,
        )

    def _trial(self, slide: DiagnosedSlide, held: HeldSlide, tissue: str | None) -> Trial | None:
        """Its stored result, or else what it makes of the features."""
        if held.model == self.identity and held.score is not None:
            return Trial(slide.row, Assessment(malignancy=held.score), Judgment(Verdict(held.verdict or "")))
        if not (method := self._methods.get(held.feature_key or "")):
            return None
        card, heads = method.bundle.card, method.bundle.heads
        try:
            trial = try_slide(slide, card, heads)
        except HistogateError:
            return None
        found = judge(trial.measured, mandate_for_slide(card, heads.classifier, tissue, method.source), card.rule)
        return None if trial.measured.malignancy is None else trial._replace(found=found)

    @cached_property
    def _methods(self) -> dict[str, Method]:
        return {method.key: method for method in methods_of(self.bundle)} if self.bundle else {}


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
