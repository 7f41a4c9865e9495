"""Sets slide thresholds from scored slides with known diagnoses, and measures how each patient would have fared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.decision.mandate import validated_mandate
from pipeline.decision.verdict import judge
from pipeline.errors import TrainingError
from pipeline.model.card import Card, FeatureSource, Label, Validation
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.confounding import find_confounders
from pipeline.training.measuring.metrics import Trial, auc, grouped
from pipeline.training.measuring.thresholds import Ranks, Rates, earned_ranks, thresholds_at, weakness
from pipeline.training.measuring.track_record import Figure, Patient, record_figures, track_record

DEFAULT_PREVALENCE = 0.1
IN_TRAINING, IN_VALIDATION = "Among the training slides,", "Among the validation slides,"
CONFOUNDED = (
    "{among} the {name} alone predicts the label for {accuracy:.0%} of the patients, "
    "so the scores may reflect the {name} and not the tumor."
)
ONLY_CONFOUNDED = (
    "No verdict is given: nothing shows that the model tells cancer from harmless slides of the same {name}. "
    "Add patients, so that each {name} has both."
)


@dataclass(frozen=True)
class Terms:
    """What a validation holds for, and what it promises."""

    tissue: str | None
    features: FeatureSource
    rates: Rates
    prevalence: float = DEFAULT_PREVALENCE


@dataclass(frozen=True)
class Outcome:
    validation: Validation
    rates: Rates
    # Each is judged by thresholds that were set without them.
    patients: list[Patient]
    figures: dict[str, Figure]
    left_out: dict[Row, str]
    warnings: tuple[str, ...] = ()
    is_out_of_fold: bool = False
    # Nothing shows that the model tells more than the scanner or the date.
    may_know_only_batch: bool = False

    def slides(self) -> list[tuple[int, Trial]]:
        """Each with its patient's number."""
        return [(number, slide) for number, patient in enumerate(self.patients, 1) for slide in patient.slides]

    def mistakes(self) -> list[Trial]:
        """A case's diagnosis need not show on all its slides, so it is missed only if all are called benign."""
        trials = [slide for _, slide in self.slides()]
        noticed = {(one.row.patient, one.row.case) for one in trials if one.is_malignant and not one.has_wrong_verdict}
        wrong = [one for one in trials if one.has_wrong_verdict]
        return [one for one in wrong if not (one.is_malignant and (one.row.patient, one.row.case) in noticed)]


@dataclass(frozen=True)
class ThresholdTest:
    card: Card
    terms: Terms
    # The model learned from these patients, and the scores are those of the folds that left them out.
    is_out_of_fold: bool = False

    def run(self, trials: Sequence[Trial], unread: dict[Row, str]) -> Outcome:
        """`unread` has the rows that could not be analyzed, with the reason."""
        patients, left_out = _usable_patients(trials, unread)
        scores, has_cancer = np.array([one.score for one in patients]), np.array([one.has_cancer for one in patients])
        cancer, harmless = sorted(scores[has_cancer].tolist()), sorted(scores[~has_cancer].tolist())
        confounders = list(find_confounders([[slide.row for slide in one.slides] for one in patients], has_cancer))
        ranks, shortfall = earned_ranks(cancer, harmless, self.terms.rates)
        learned = (one.name for one in confounders if one.is_all_that_scores_show(scores, has_cancer))
        batch = next(learned, None) if self._may_have_learned_batch else None
        too_weak = weakness(cancer, harmless) if self.is_out_of_fold else None
        if doubt := too_weak or (batch and ONLY_CONFOUNDED.format(name=batch)):
            ranks = Ranks(0, 0)
            shortfall = " ".join(filter(None, [doubt, self.terms.rates.shortfall(len(cancer), len(harmless))]))

        def judged_by_others(patient: Patient) -> Patient:
            """The ranks stay those of the whole set. With one patient less, a verdict could vanish with its errors."""
            others = {True: cancer.copy(), False: harmless.copy()}
            others[patient.has_cancer].remove(patient.score)
            mandate = validated_mandate(self.card, thresholds_at(ranks, others[True], others[False]), shortfall, None)
            return Patient([one._replace(found=judge(one.measured, mandate, self.card.rule)) for one in patient.slides])

        judged = list(map(judged_by_others, patients))
        record = track_record(judged, ranks)
        figures = record_figures(record, self.terms.prevalence)
        plain = {name: figure.value for name, figure in figures.items()} | {"auc": auc(cancer, harmless)}
        validation = Validation(
            tissue=self.terms.tissue,
            features=self.terms.features,
            thresholds=thresholds_at(ranks, cancer, harmless),
            shortfall=shortfall,
            record=record,
            prevalence=self.terms.prevalence,
            figures={name: round(figure, 4) for name, figure in plain.items() if figure is not None},
        )
        among = IN_TRAINING if self.is_out_of_fold else IN_VALIDATION
        warnings = tuple(CONFOUNDED.format(among=among, name=one.name, accuracy=one.accuracy) for one in confounders)
        return Outcome(
            validation, self.terms.rates, judged, figures, left_out, warnings, self.is_out_of_fold, bool(batch)
        )

    @property
    def _may_have_learned_batch(self) -> bool:
        """Other patients do not clear such a model, if their batch gives them away too."""
        return self.is_out_of_fold or any(caveat.startswith(IN_TRAINING) for caveat in self.card.caveats)


def _usable_patients(trials: Sequence[Trial], unread: dict[Row, str]) -> tuple[list[Patient], dict[Row, str]]:
    left_out = dict(unread)
    for trial in trials:
        if trial.measured.malignancy is None:
            left_out[trial.row] = trial.measured.obstacle or trial.measured.damage or "It has no score."
    lost_cancers = {row.patient for row in left_out if row.label == Label.MALIGNANT}
    patients = []
    for slides in grouped([trial for trial in trials if trial.row not in left_out], lambda trial: trial.row.patient):
        if slides[0].row.patient in lost_cancers and not Patient(slides).has_cancer:
            left_out |= {slide.row: "The slide that shows this patient's cancer was left out." for slide in slides}
        else:
            patients.append(Patient(slides))
    if not patients:
        row, reason = next(iter(left_out.items()))
        raise TrainingError(f"None of the slides can be used for validation. {row.where}: {reason}")
    return patients, left_out
