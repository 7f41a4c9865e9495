"""Slide verdicts on mosaics of BACH fields from patients that the model has not seen."""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import bach_rows, line, mosaic, print_hardware
from dicom_io.writer import Subject, write_slide
from pipeline.analysis import Model, analyze
from pipeline.card import PRESETS, Description
from pipeline.encoders.runtime import Runtime
from pipeline.findings import RegionKind
from pipeline.training.svm import patient_folds
from pipeline.training.train import Training
from worker.inputs import open_one

KINDS = {"tumor": ("normal", "benign"), "normal and benign": ("normal", "benign"), "normal": ("normal",)}


def fold_models(folder):
    """Each model, with the rows that it never saw."""
    rows = bach_rows()
    for number, (train, test) in enumerate(patient_folds([row.patient for row in rows], [row.subtype for row in rows])):
        training = Training(PRESETS["default"], Description(name="fold", training_data="BACH"), open_one, Runtime())
        if not (folder / str(number)).exists():
            training.run([replace(rows[index], subtype=None) for index in train], folder / str(number))
        yield Model(folder / str(number), Runtime()), [rows[index] for index in test]


def trial(model, unseen, kind, area_mm2, seed):
    tumor_rows = [row for row in unseen if row.subtype == "invasive"] if kind == "tumor" else ()
    slide, tumor = mosaic([row for row in unseen if row.label in KINDS[kind]], area_mm2, seed, tumor_rows=tumor_rows)
    with tempfile.TemporaryDirectory() as folder:
        write_slide(slide, Subject(), Path(folder), downsamples=(2, 8))
        findings = analyze(open_one(Path(folder), None), model)
    top = [region for region in findings.regions if region.kind == RegionKind.SUSPICIOUS][:3]
    return findings, bool(tumor) and any(_covers(region, tumor) for region in top)


def _covers(region, tumor):
    """Whether the region holds the center of one of the tumor's four fields."""
    x, y, width, height = np.array(tumor) / 2
    centers = [(x + width * across, y + height * down) for across in (0.25, 0.75) for down in (0.25, 0.75)]
    return any(cv2.pointPolygonTest(np.float32(region.outline_px), center, False) >= 0 for center in centers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--counts", type=int, nargs=3, default=[10, 5, 2], help="mosaics of each kind at 10, 50 and 200 mm²"
    )
    parser.add_argument("--seed", type=int, default=2000)
    parser.add_argument("--models", type=Path, help="a folder that keeps the folds' models between runs")
    options = parser.parse_args()
    print_hardware()
    with tempfile.TemporaryDirectory() as folder:
        folds = list(fold_models(options.models or Path(folder)))
    print("Distinct fields in each fold:", [dict(Counter(row.subtype for row in unseen)) for _, unseen in folds])
    line("Mosaic", "mm²", "Count", "Malignant", "Benign", "Indeterminate", "Anomalous", "Tumor in top 3")
    for area_mm2, count in zip((10, 50, 200), options.counts, strict=True):
        for kind in KINDS if count else ():
            trials = [
                trial(*folds[index % len(folds)], kind, area_mm2, options.seed + area_mm2 + index)
                for index in range(count)
            ]
            verdicts = Counter(findings.verdict for findings, _ in trials)
            anomalous, found = sum(bool(findings.anomalous) for findings, _ in trials), sum(hit for _, hit in trials)
            line(
                kind,
                area_mm2,
                count,
                *(verdicts[name] for name in ("malignant", "benign", "indeterminate")),
                anomalous,
                found if kind == "tumor" else "",
            )


if __name__ == "__main__":
    main()
