"""Slide verdicts on mosaics of BACH's fields. Training, validation and test each have patients of their own."""

import argparse
import hashlib
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np

from benchmarks.common import bach_rows, line, mosaic, print_hardware
from dicom_io.writing.images import Subject, write_slide
from pipeline.analysis import Model, analyze
from pipeline.encoders.runtime import Runtime
from pipeline.model.card import PRESETS, Description, Label
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.train import Training
from pipeline.training.validate import Validator
from worker.intake.files.inputs import open_one

TISSUE, AREA_MM2 = "breast", 10
# BACH has too few patients for the default rates.
RATES = Rates(miss=0.2, false_alarm=0.2)
# The tumor's side in fields.
TUMORS = {"2.2 mm²": 2, "0.6 mm²": 1}
# In each turn, one group is tested, two validate and the others train.
GROUPS = 6
VERDICTS = ("malignant", "benign", "indeterminate")


def deal_groups(random):
    """Each maps patients to their fields, and has an even share of every subtype's patients."""
    patients = defaultdict(list)
    for row in bach_rows():
        patients[row.patient].append(row)
    order = sorted(
        random.permutation(sorted(patients)), key=lambda name: (patients[name][0].label, patients[name][0].subtype)
    )
    return [{name: patients[name] for name in order[start::GROUPS]} for start in range(GROUPS)]


def write_mosaics(group, folder, random):
    """For each tumor size, one slide for each patient. A tumor lies in the tissue of a harmless one of the group."""
    harmless = {name: rows for name, rows in group.items() if rows[0].label != Label.MALIGNANT}
    backgrounds, slides = cycle(harmless.values()), {size: [] for size in TUMORS}
    for name, rows in group.items():
        seed, is_harmless = int(random.integers(2**31)), name in harmless
        background = rows if is_harmless else next(backgrounds)
        tumor_rows = [] if is_harmless else list(islice(cycle(rows), max(len(rows), 4)))
        for size, side in TUMORS.items():
            path = folder / (name if is_harmless else f"{name}-{side}")
            if not path.exists():
                slide, _ = mosaic(background, AREA_MM2, seed, tumor_rows=tumor_rows, tumor_side=side)
                write_slide(slide, Subject(), path, downsamples=(2, 8))
            slides[size].append(Row(path.name, path, rows[0].label, name))
    return slides


def load(folder, known):
    """Every model has the same encoder, so each patch needs the network once."""
    model = Model(folder, Runtime())
    encode = model.extractor.encoder.encode

    def remembered(patches):
        key = hashlib.sha256(patches).digest()
        if key not in known:
            known[key] = encode(patches)
        return known[key]

    model.extractor.encoder.encode = remembered
    return model


def run_split(seed, folder, counts):
    """Each patient is tested once."""
    random, known = np.random.default_rng(seed), {}
    groups = deal_groups(random)
    slides = [write_mosaics(group, folder / "slides", random) for group in groups]
    training = Training(PRESETS["default"], Description(name="bach", training_data="BACH"), open_one, Runtime())
    for turn in range(GROUPS):
        test, *others = np.roll(range(GROUPS), turn)
        trained, fields = folder / f"trained-{turn}", [rows for index in others[2:] for rows in groups[index].values()]
        training.run([replace(row, subtype=None) for rows in fields for row in rows], trained)
        for size, side in TUMORS.items():
            model, validated = load(trained, known), folder / f"validated-{turn}-{side}"
            if not model.bundle.heads.classifier.is_blank:
                rows = [row for index in others[:2] for row in slides[index][size]]
                outcome = Validator(model, TISSUE, open_one, RATES).run(rows, validated)
                counts[size]["earned"] += outcome.validation.shortfall is None
                model = load(validated, known)
            for row, tested_size in {row: own for own in TUMORS for row in slides[test][own]}.items():
                verdict = analyze(open_one(row.path, None), model, tissue=TISSUE).verdict
                counts[size][tested_size if row.label == Label.MALIGNANT else "None", verdict] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=3, help="how often the patients are dealt anew")
    splits, counts = parser.parse_args().splits, defaultdict(Counter)
    print_hardware()
    for seed in range(splits):
        with tempfile.TemporaryDirectory() as folder:
            run_split(seed, Path(folder), counts)
    line("Tumor in validation", "Tumor in test", "Tests", "Malignant", "Benign", "Indeterminate")
    for size, tested_size in product(TUMORS, [*TUMORS, "None"]):
        found = [counts[size][tested_size, verdict] for verdict in VERDICTS]
        line(size, tested_size, sum(found), *found)
    for size in TUMORS:
        print(f"With {size}, {counts[size]['earned']} of {GROUPS * splits} models earned both verdicts.")


if __name__ == "__main__":
    main()
