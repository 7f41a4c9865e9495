"""Whether thresholds from the folds' scores hold for the final model, in labs of generated features."""

from pathlib import Path

import numpy as np

from benchmarks.common import line
from pipeline.model.card import Label, VerdictRule
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.metrics import auc
from pipeline.training.measuring.thresholds import Rates, thresholds_at
from pipeline.training.progress import silently
from pipeline.training.slides.bags import Bag
from pipeline.training.slides.classifier import fit_classifiers
from pipeline.training.slides.training import WINDOW_PATCHES
from pipeline.training.slides.trials import deal_folds
from pipeline.training.slides.windows import pool_windows
from tests.support.measurements import measurements

LABS, PATIENTS, NEW_PATIENTS, RATES = 24, 98, 600, Rates(miss=0.1, false_alarm=0.1)


def row_of(number):
    return Row(str(number), Path(), Label.MALIGNANT if number % 2 else Label.BENIGN, str(number))


def bag_of(number):
    """Tumors range from faint to plain, so the classes overlap and the thresholds do not cross."""
    tumor = np.random.default_rng([1, number]).uniform(0.2, 1.5) * (number % 2)
    fields = measurements(number, tumor, side=2).fields
    return Bag(row_of(number), pool_windows(fields, None, VerdictRule(window_patches=WINDOW_PATCHES), 100))


def main():
    """Each lab sets thresholds on its folds' scores. Its final model then meets patients that no lab has seen."""
    new, found = list(map(bag_of, range(NEW_PATIENTS))), []
    for first in range(NEW_PATIENTS, NEW_PATIENTS + LABS * PATIENTS, PATIENTS):
        bags = list(map(bag_of, range(first, first + PATIENTS)))
        folds = deal_folds([bag.row for bag in bags])
        final, others = fit_classifiers(bags, folds, None, silently)
        own = [float(others[folds[bag.row.patient]].decide(bag.windows.features).max()) for bag in bags]
        limits = thresholds_at(RATES.ranks(PATIENTS // 2, PATIENTS // 2), own[1::2], own[::2])
        scores = np.array([final.decide(bag.windows.features).max() for bag in new])
        errors = np.mean(scores[1::2] < limits.benign_below), np.mean(scores[::2] > limits.malignant_above)
        found.append([*errors, auc(own[1::2], own[::2]), auc(scores[1::2], scores[::2])])
    line("", "Missed", "False alarms", "AUC out of fold", "AUC on new patients")
    line("Mean", *np.mean(found, axis=0))
    line("Standard error", *np.std(found, axis=0, ddof=1) / LABS**0.5)


if __name__ == "__main__":
    main()
