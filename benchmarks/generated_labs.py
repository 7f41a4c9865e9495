"""Training from diagnosed slides on generated features: whether its thresholds hold, and what 2,000 slides cost."""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import line, peak_mb, print_hardware
from pipeline.features.stored import pack_measurements, unpack_measurements
from pipeline.model.card import PRESETS, Description, Label, VerdictRule
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.metrics import auc
from pipeline.training.measuring.outcome import Terms
from pipeline.training.measuring.thresholds import Rates, thresholds_at
from pipeline.training.progress import silently
from pipeline.training.slides.bags import Bag
from pipeline.training.slides.classifier import fit_classifiers
from pipeline.training.slides.diagnosed import DiagnosedSlide
from pipeline.training.slides.training import WINDOW_PATCHES, SlideTraining
from pipeline.training.slides.trials import deal_folds
from pipeline.training.slides.windows import pool_windows
from tests.support.measurements import measurements
from tests.support.scores import FEATURES

LABS, PATIENTS, NEW_PATIENTS, RATES = 24, 98, 600, Rates(miss=0.1, false_alarm=0.1)
SLIDES, DISTINCT_SLIDES = 2000, 100


def row_of(number):
    return Row(str(number), Path(), Label.MALIGNANT if number % 2 else Label.BENIGN, str(number))


def bag_of(number):
    """Tumors range from faint to plain, so the classes overlap and the thresholds do not cross."""
    tumor = np.random.default_rng([1, number]).uniform(0.2, 1.5) * (number % 2)
    fields = measurements(number, tumor, side=2).fields
    return Bag(row_of(number), pool_windows(fields, None, VerdictRule(window_patches=WINDOW_PATCHES), 100))


def thresholds():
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


def scale():
    """Each slide has 108 mm² and 384 features, and is unpacked whenever it is read."""
    drawn = (measurements(seed, seed % 2, side=12, size=384) for seed in range(DISTINCT_SLIDES))
    packed = [pack_measurements(slide, "") for slide in drawn]
    loaders = [partial(unpack_measurements, own, "") for own in packed]
    slides = [DiagnosedSlide(row_of(number), loaders[number % DISTINCT_SLIDES]) for number in range(SLIDES)]
    description, terms = Description(name="noise", training_data="Generated."), Terms("colon", FEATURES, Rates())
    started = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        SlideTraining(PRESETS["default"], description, None, terms).run(slides, Path(folder))
    line("Slides", "kB each", "Seconds", "CPU seconds", "Peak MB")
    seconds = np.subtract((time.perf_counter(), time.process_time()), started)
    line(SLIDES, len(packed[0]) // 1000, *seconds, peak_mb(os.getpid()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["thresholds", "scale"])
    run = {"thresholds": thresholds, "scale": scale}[parser.parse_args().part]
    print_hardware()
    run()


if __name__ == "__main__":
    main()
