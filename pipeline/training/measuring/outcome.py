"""Sets slide thresholds from analyzed slides with known diagnoses, and measures how each patient would have fared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.decision.mandate import validated_mandate
from pipeline.decision.verdict import judge
from pipeline.errors import TrainingError
from pipeline.findings import Judgment, TrackRecord, Verdict
from pipeline.model.card import Card, FeatureSource, Label, Validation
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.intervals import exact_interval
from pipeline.training.measuring.metrics import Trial, auc, grouped
from pipeline.training.measuring.thresholds import (
    Ranks,
    Rates,
    earned_ranks,
    expected_rate,
    rate_upper_bound,
    thresholds_at,
)

DEFAULT_PREVALENCE = 0.1


class Figure(NamedTuple):
    value: float
    # The 95% interval.
    low: float
    high: float


@dataclass(frozen=True)
class Patient:
    slides: Sequence[Trial]

    @property
    def has_cancer(self) -> bool:
        return any(slide.is_malignant for slide in self.slides)

    @property
    def score(self) -> float:
        return max(slide.measured.malignancy or 0 for slide in self.slides)

    @property
    def verdict(self) -> Verdict:
        verdicts = {slide.found.verdict for slide in self.slides}
        if Verdict.MALIGNANT in verdicts:
            return Verdict.MALIGNANT
        return Verdict.BENIGN if verdicts == {Verdict.BENIGN} else Verdict.INDETERMINATE


@dataclass(frozen=True)
class Outcome:
    validation: Validation
    rates: Rates
    # Each is judged by thresholds that were set without them.
    patients: list[Patient]
    figures: dict[str, Figure]
    left_out: dict[Row, str]

    def slides(self) -> list[tuple[int, Trial]]:
        """Each with its patient's number."""
        return [(number, slide) for number, patient in enumerate(self.patients, 1) for slide in patient.slides]


@dataclass(frozen=True)
class ThresholdTest:
    card: Card
    features: FeatureSource
    tissue: str
    rates: Rates
    prevalence: float = DEFAULT_PREVALENCE

    def run(self, trials: Sequence[Trial], unread: dict[Row, str]) -> Outcome:
        """`unread` has the rows that could not be analyzed, with the reason."""
        patients, left_out = _usable_patients(trials, unread)
        cancer, harmless = _scores(patients)
        ranks, shortfall = earned_ranks(cancer, harmless, self.rates)
        judged = [self._judged_by_others(patient, patients, ranks, shortfall) for patient in patients]
        record = _track_record(judged, ranks)
        figures = _figures(record, self.prevalence)
        plain = {name: figure.value for name, figure in figures.items()} | {"auc": auc(cancer, harmless)}
        validation = Validation(
            tissue=self.tissue,
            features=self.features,
            thresholds=thresholds_at(ranks, cancer, harmless),
            shortfall=shortfall,
            record=record,
            prevalence=self.prevalence,
            figures={name: round(figure, 4) for name, figure in plain.items() if figure is not None},
        )
        return Outcome(validation, self.rates, judged, figures, left_out)

    def _judged_by_others(
        self, patient: Patient, everyone: Sequence[Patient], ranks: Ranks, shortfall: str | None
    ) -> Patient:
        """The ranks stay those of the whole set. With one patient less, a verdict could vanish with its errors."""
        thresholds = thresholds_at(ranks, *_scores([other for other in everyone if other is not patient]))
        mandate = validated_mandate(self.card, thresholds, shortfall, None)

        def found(slide: Trial) -> Judgment:
            return judge(slide.measured, mandate, self.card.rule)

        return Patient([slide._replace(found=found(slide)) for slide in patient.slides])


def _usable_patients(trials: Sequence[Trial], unread: dict[Row, str]) -> tuple[list[Patient], dict[Row, str]]:
    left_out = dict(unread)
    for trial in trials:
        if not trial.is_whole_slide:
            left_out[trial.row] = "It is a still image of 2 mm² or less, and validation takes whole slides."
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


def _scores(patients: Sequence[Patient]) -> tuple[list[float], list[float]]:
    """Of those with cancer, and of those without."""
    return [one.score for one in patients if one.has_cancer], [one.score for one in patients if not one.has_cancer]


def _track_record(patients: Sequence[Patient], ranks: Ranks) -> TrackRecord:
    counts = Counter((patient.has_cancer, patient.verdict) for patient in patients)
    cancer_count = sum(patient.has_cancer for patient in patients)
    harmless_count = len(patients) - cancer_count
    return TrackRecord(
        cancer_patients=cancer_count,
        harmless_patients=harmless_count,
        cancers_called_malignant=counts[True, Verdict.MALIGNANT],
        cancers_called_benign=counts[True, Verdict.BENIGN],
        harmless_called_benign=counts[False, Verdict.BENIGN],
        harmless_called_malignant=counts[False, Verdict.MALIGNANT],
        expected_miss_rate=expected_rate(ranks.cancer, cancer_count),
        miss_rate_upper_bound=rate_upper_bound(ranks.cancer, cancer_count),
        expected_false_alarm_rate=expected_rate(ranks.harmless, harmless_count),
        false_alarm_rate_upper_bound=rate_upper_bound(ranks.harmless, harmless_count),
    )


def _figures(record: TrackRecord, prevalence: float) -> dict[str, Figure]:
    """Only those that these patients can show."""
    counts = {
        "sensitivity": (record.cancers_called_malignant, record.cancer_patients),
        "miss_rate": (record.cancers_called_benign, record.cancer_patients),
        "specificity": (record.harmless_called_benign, record.harmless_patients),
        "false_alarm_rate": (record.harmless_called_malignant, record.harmless_patients),
    }
    counts["share_answered"] = (
        sum(hits for hits, _ in counts.values()),
        record.cancer_patients + record.harmless_patients,
    )
    figures = {
        name: Figure(hits / total, *exact_interval(hits / total, total))
        for name, (hits, total) in counts.items()
        if total
    }
    for name, right, wrong, share in (
        ("positive_predictive_value", "sensitivity", "false_alarm_rate", prevalence),
        ("negative_predictive_value", "specificity", "miss_rate", 1 - prevalence),
    ):
        if right in figures and wrong in figures and figures[right].value + figures[wrong].value:
            figures[name] = _predictive_value(figures[right], figures[wrong], share)
    return figures


def _predictive_value(right: Figure, wrong: Figure, share: float) -> Figure:
    """Bayes' rule, where `share` of all patients deserve the verdict. Each end pairs the ends of both intervals."""
    pairs = ((right.value, wrong.value), (right.low, wrong.high), (right.high, wrong.low))
    return Figure(*(hit * share / (hit * share + error * (1 - share)) for hit, error in pairs))
