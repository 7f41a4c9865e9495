"""Figures that say how well a model did on labeled images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from pipeline.arrays import Floats
from pipeline.findings import Assessment, Judgment, Verdict
from pipeline.model.card import Label
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.intervals import clustered_interval
from pipeline.training.seed import SEED

BOOTSTRAP_ROUNDS = 500


class Trial(NamedTuple):
    row: Row
    measured: Assessment
    found: Judgment
    patch_votes: Sequence[bool] = ()
    is_whole_slide: bool = False
    score_map: Floats | None = None

    @property
    def is_malignant(self) -> bool:
        return self.row.label == Label.MALIGNANT

    @property
    def leans_malignant(self) -> bool:
        return (self.measured.malignancy or 0) >= 0.5

    @property
    def is_right_at_even_odds(self) -> bool:
        return self.leans_malignant == self.is_malignant

    @property
    def likeliest_subtype(self) -> str | None:
        return self.measured.subtypes[self.leans_malignant]

    @property
    def has_wrong_verdict(self) -> bool:
        return self.found.verdict == (Verdict.BENIGN if self.is_malignant else Verdict.MALIGNANT)


class Estimate(NamedTuple):
    value: float
    # What it rests on. An AUC rests on its smaller side.
    patients: int
    trials: int


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float | None:
    if not (len(positives) and len(negatives)):
        return None
    return float(roc_auc_score([True] * len(positives) + [False] * len(negatives), [*positives, *negatives]))


def measure(trials: Sequence[Trial]) -> dict[str, float]:
    """Only the figures that these images can show."""
    return {name: round(estimate.value, 4) for name, estimate in _estimates(trials).items()}


def intervals(trials: Sequence[Trial]) -> dict[str, tuple[float, float]]:
    """95% intervals. Whole patients are drawn with replacement to see how much each figure varies."""
    patients, random = grouped(trials, lambda trial: trial.row.patient), np.random.default_rng(SEED)
    rounds = defaultdict(list)
    for _ in range(BOOTSTRAP_ROUNDS):
        drawn = enumerate(random.integers(len(patients), size=len(patients)))
        sample = [t._replace(row=replace(t.row, patient=str(copy))) for copy, index in drawn for t in patients[index]]
        for name, estimate in _estimates(sample).items():
            rounds[name].append(estimate.value)
    return {
        name: clustered_interval(estimate.value, rounds[name], estimate.patients, estimate.trials)
        for name, estimate in _estimates(trials).items()
    }


def grouped(trials: Sequence[Trial], key: Callable[[Trial], object]) -> list[list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return list(groups.values())


def _estimates(trials: Sequence[Trial]) -> dict[str, Estimate]:
    scored = [trial for trial in trials if trial.measured.malignancy is not None]
    given = [trial for trial in trials if trial.found.verdict != Verdict.INDETERMINATE]
    by_patient = grouped(scored, lambda trial: trial.row.patient)
    named = [trial for trial in scored if trial.row.subtype and trial.likeliest_subtype]
    subtypes = grouped(named, lambda trial: trial.row.subtype)
    reference = Label.NORMAL if any(trial.row.label == Label.NORMAL for trial in trials) else Label.BENIGN
    checked = [trial for trial in trials if trial.measured.anomalous is not None]
    cancers, references = [t for t in checked if t.is_malignant], [t for t in checked if t.row.label == reference]
    sides = [t for t in scored if t.is_malignant], [t for t in scored if not t.is_malignant]
    estimates = {
        "patch_accuracy": _mean([vote == t.is_malignant for t in trials for vote in t.patch_votes], scored),
        "image_accuracy": _mean([trial.is_right_at_even_odds for trial in scored], scored),
        "patient_accuracy": _mean([np.mean([t.is_right_at_even_odds for t in own]) for own in by_patient], scored),
        "auc": _auc_of(sides, lambda side: [trial.measured.malignancy or 0 for trial in side]),
        "patient_auc": _auc_of(sides, _patient_scores),
        "verdicts_given": _mean([trial.found.verdict != Verdict.INDETERMINATE for trial in trials], trials),
        "verdicts_right": _mean([not trial.has_wrong_verdict for trial in given], given),
        "wrong_verdicts": _mean([trial.has_wrong_verdict for trial in trials], trials),
        "unfamiliar": _mean([trial.measured.familiar is False for trial in trials], trials),
        "subtype_balanced_accuracy": _mean(
            [np.mean([t.likeliest_subtype == t.row.subtype for t in own]) for own in subtypes], named
        ),
        "anomaly_auc": _auc_of((cancers, references), lambda side: [t.measured.anomaly_score or 0 for t in side]),
        "hlac_auc": _auc_of((cancers, references), lambda side: [t.measured.hlac_score or 0 for t in side]),
        "anomaly_false_alarms": _mean([trial.measured.anomalous for trial in references], references),
        "anomaly_sensitivity": _mean([trial.measured.anomalous for trial in cancers], cancers),
    }
    return {name: estimate for name, estimate in estimates.items() if estimate}


def _patient_scores(trials: Sequence[Trial]) -> list[float]:
    """Fields are samples of a patient's tissue, so they are averaged. Among slides the worst counts."""
    return [
        float((max if own[0].is_whole_slide else np.mean)([trial.measured.malignancy or 0 for trial in own]))
        for own in grouped(trials, lambda trial: trial.row.patient)
    ]


def _patient_count(trials: Sequence[Trial]) -> int:
    return len({trial.row.patient for trial in trials})


def _mean(shares: Sequence[object], basis: Sequence[Trial]) -> Estimate | None:
    if not shares:
        return None
    return Estimate(float(np.mean(np.asarray(shares, float))), _patient_count(basis), len(basis))


def _auc_of(sides: tuple[list[Trial], list[Trial]], scores: Callable[[list[Trial]], list[float]]) -> Estimate | None:
    area = auc(*map(scores, sides))
    return None if area is None else Estimate(area, min(map(_patient_count, sides)), sum(map(len, sides)))
