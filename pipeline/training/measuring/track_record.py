"""How patients fared under a model's slide verdicts, as counts and as figures with intervals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.findings import TrackRecord, Verdict
from pipeline.training.measuring.intervals import exact_interval
from pipeline.training.measuring.metrics import Trial
from pipeline.training.measuring.thresholds import Ranks, expected_rate, rate_upper_bound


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


def track_record(patients: Sequence[Patient], ranks: Ranks) -> TrackRecord:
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


def record_figures(record: TrackRecord, prevalence: float) -> dict[str, Figure]:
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
