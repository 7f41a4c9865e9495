"""Figures that say how well a model did on labeled images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from pipeline.card import Label
from pipeline.findings import Judgment, Verdict
from pipeline.training.manifest import Row
from pipeline.training.svm import SEED

BOOTSTRAP_ROUNDS = 500


class Trial(NamedTuple):
    row: Row
    found: Judgment
    patch_votes: Sequence[bool] = ()

    @property
    def is_malignant(self) -> bool:
        return self.row.label == Label.MALIGNANT

    @property
    def is_right_at_even_odds(self) -> bool:
        return ((self.found.malignancy or 0) >= 0.5) == self.is_malignant

    @property
    def has_wrong_verdict(self) -> bool:
        return self.found.verdict == (Verdict.BENIGN if self.is_malignant else Verdict.MALIGNANT)


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float | None:
    if not (len(positives) and len(negatives)):
        return None
    ranks = rankdata([*positives, *negatives])[: len(positives)]
    return float((ranks.mean() - (len(positives) + 1) / 2) / len(negatives))


def measure(trials: Sequence[Trial]) -> dict[str, float]:
    """Only the figures that these images can show."""
    scored = [trial for trial in trials if trial.found.malignancy is not None]
    given = [trial for trial in trials if trial.found.verdict != Verdict.INDETERMINATE]
    cases = _grouped(scored, lambda trial: (trial.row.patient, trial.is_malignant))
    case_scores = [(case[0].is_malignant, np.mean([t.found.malignancy or 0 for t in case])) for case in cases]
    by_patient = _grouped(scored, lambda trial: trial.row.patient)
    subtypes = _grouped([t for t in scored if t.row.subtype and t.found.subtype], lambda trial: trial.row.subtype)
    figures = {
        "patch_accuracy": _mean([vote == trial.is_malignant for trial in trials for vote in trial.patch_votes]),
        "image_accuracy": _mean([trial.is_right_at_even_odds for trial in scored]),
        "patient_accuracy": _mean([np.mean([trial.is_right_at_even_odds for trial in own]) for own in by_patient]),
        "auc": _auc_of(scored, "malignancy", lambda trial: not trial.is_malignant),
        "patient_auc": auc(
            *([float(score) for side, score in case_scores if side == wanted] for wanted in (True, False))
        ),
        "verdicts_given": len(given) / len(trials),
        "verdicts_right": _mean([not trial.has_wrong_verdict for trial in given]),
        "wrong_verdicts": _mean([trial.has_wrong_verdict for trial in trials]),
        "unfamiliar": _mean([trial.found.familiar is False for trial in trials]),
        "subtype_balanced_accuracy": _mean(
            [np.mean([t.found.subtype == t.row.subtype for t in own]) for own in subtypes]
        ),
    }
    reference = Label.NORMAL if any(trial.row.label == Label.NORMAL for trial in trials) else Label.BENIGN
    for name in ("anomaly", "hlac"):
        figures[f"{name}_auc"] = _auc_of(trials, f"{name}_score", lambda trial: trial.row.label == reference)
    checked = [trial for trial in trials if trial.found.anomalous is not None]
    figures["anomaly_false_alarms"] = _mean([bool(t.found.anomalous) for t in checked if t.row.label == reference])
    figures["anomaly_sensitivity"] = _mean([bool(t.found.anomalous) for t in checked if t.is_malignant])
    return {name: round(figure, 4) for name, figure in figures.items() if figure is not None}


def intervals(trials: Sequence[Trial]) -> dict[str, tuple[float, float]]:
    """95% intervals from drawing whole patients with replacement."""
    patients, random = _grouped(trials, lambda trial: trial.row.patient), np.random.default_rng(SEED)
    rounds = defaultdict(list)
    for _ in range(BOOTSTRAP_ROUNDS):
        drawn = enumerate(random.integers(len(patients), size=len(patients)))
        sample = [t._replace(row=replace(t.row, patient=str(copy))) for copy, index in drawn for t in patients[index]]
        for name, figure in measure(sample).items():
            rounds[name].append(figure)
    return {name: (float(np.percentile(all_, 2.5)), float(np.percentile(all_, 97.5))) for name, all_ in rounds.items()}


def _grouped(trials: Sequence[Trial], key: Callable[[Trial], object]) -> list[list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return list(groups.values())


def _mean(shares: Sequence[object]) -> float | None:
    return float(np.mean(np.asarray(shares, float))) if shares else None


def _auc_of(trials: Sequence[Trial], score: str, is_negative: Callable[[Trial], bool]) -> float | None:
    having = [trial for trial in trials if getattr(trial.found, score) is not None]
    positives = [getattr(trial.found, score) for trial in having if trial.is_malignant]
    return auc(positives, [getattr(trial.found, score) for trial in having if is_negative(trial)])
