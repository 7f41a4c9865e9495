"""How well suspicious regions follow a tumor, on mosaics of BACH's fields from patients that the model has not seen."""

import argparse
import tempfile
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import bach_rows, line, mosaic, print_hardware
from pipeline.analysis import Model, analyze
from pipeline.encoders.runtime import Runtime
from pipeline.findings import RegionKind
from pipeline.model.card import PRESETS, Description, Label
from pipeline.training.fitting.svm import patient_folds
from pipeline.training.train import Training
from worker.intake.files.inputs import open_one

TISSUE, AREA_MM2, DOWNSAMPLE = "breast", 10, 8
# The tumor's side in fields.
TUMORS = {"2.2 mm²": 2, "0.6 mm²": 1}


def overlap(findings, slide, centers_px):
    """Dice, whether the first hot spot is on the tumor, and the share of the outlined area that is bare glass."""
    shape, field_px = (slide.height_px // DOWNSAMPLE, slide.width_px // DOWNSAMPLE), slide.pictures[0].shape[1::-1]
    truth, tissue, found = np.zeros((3, *shape), np.uint8)

    def draw(mask, corner_px):
        cv2.rectangle(
            mask, (*(np.array(corner_px) // DOWNSAMPLE).astype(int), *np.array(field_px) // DOWNSAMPLE), 1, -1
        )

    for center_px in centers_px:
        draw(truth, center_px - np.divide(field_px, 2))
    for cell in np.argwhere(slide.layout >= 0):
        draw(tissue, slide.offset_px + cell[::-1] * field_px)
    suspicious = [region for region in findings.regions if region.kind == RegionKind.SUSPICIOUS]
    for region in suspicious:
        cv2.fillPoly(found, [(np.array(region.outline_px) / DOWNSAMPLE).astype(np.int32)], 1)
    if not suspicious:
        return 0, False, 0
    x, y = (np.array(suspicious[0].hot_spot_px) / DOWNSAMPLE).astype(int)
    return 2 * (truth & found).sum() / (truth.sum() + found.sum()), truth[y, x], (found > tissue).sum() / found.sum()


def tumor_mosaics(rows, seed):
    """For each patient with cancer and each size, a tumor within harmless fields of the same fold."""
    harmless, patients = [row for row in rows if row.label != Label.MALIGNANT], defaultdict(list)
    for row in rows:
        if row.label == Label.MALIGNANT:
            patients[row.patient].append(row)
    random = np.random.default_rng(seed)
    for own in patients.values():
        for size, side in TUMORS.items():
            tumor_rows = list(islice(cycle(own), max(len(own), 4)))
            yield size, *mosaic(harmless, AREA_MM2, random.integers(2**31), tumor_rows=tumor_rows, tumor_side=side)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="lays out other mosaics")
    seed, rows, figures = parser.parse_args().seed, bach_rows(), defaultdict(list)
    print_hardware()
    description = Description(name="bach", tissue=TISSUE, training_data="BACH")
    training = Training(PRESETS["default"], description, open_one, Runtime())
    for train, test in patient_folds([row.patient for row in rows], [row.label for row in rows]):
        with tempfile.TemporaryDirectory() as folder:
            training.run([rows[index] for index in train], Path(folder))
            model = Model(Path(folder), Runtime())
        for size, slide, centers_px in tumor_mosaics([rows[index] for index in test], seed):
            figures[size].append(overlap(analyze(slide, model, tissue=TISSUE), slide, centers_px))
    line("Tumor", "Mosaics", "Mean Dice", "Median Dice", "First hot spot on the tumor", "Most bare glass outlined")
    for size, measured in figures.items():
        dice, is_hit, glass = np.transpose(measured)
        line(size, len(dice), f"{dice.mean():.2f}", f"{np.median(dice):.2f}", int(is_hit.sum()), f"{glass.max():.1%}")


if __name__ == "__main__":
    main()
