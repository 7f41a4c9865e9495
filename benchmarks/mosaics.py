"""Slide verdicts on mosaics of BACH fields from patients that the model has not seen."""

import argparse
import hashlib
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

HARMLESS = ("normal", "benign")
# The labels of the background, and the tumor's side in fields.
KINDS = {
    "With 2.2 mm² of tumor": (HARMLESS, 2),
    "With 0.6 mm² of tumor": (HARMLESS, 1),
    "Normal and benign": (HARMLESS, 0),
    "Normal": (("normal",), 0),
}
STORED_DOWNSAMPLE = 2


def fold_models(folder):
    """Each model's folder, with the rows that it never saw."""
    rows = bach_rows()
    for number, (train, test) in enumerate(patient_folds([row.patient for row in rows], [row.subtype for row in rows])):
        training = Training(PRESETS["default"], Description(name="fold", training_data="BACH"), open_one, Runtime())
        if not (folder / str(number)).exists():
            training.run([replace(rows[index], subtype=None) for index in train], folder / str(number))
        yield folder / str(number), [rows[index] for index in test]


def remember_features(model):
    """Mosaics of one seed differ only in their tumor, so most of their fields need the network once."""
    encode, known = model.extractor.encoder.encode, {}

    def remembered(patches):
        key = hashlib.sha256(patches).digest()
        if key not in known:
            known[key] = encode(patches)
        return known[key]

    model.extractor.encoder.encode = remembered


def trial(model, unseen, kind, area_mm2, seed):
    """The findings, and whether one of the top three regions holds the center of a tumor field."""
    labels, tumor_side = KINDS[kind]
    tumor_rows = [row for row in unseen if row.subtype == "invasive" and tumor_side]
    background = [row for row in unseen if row.label in labels]
    slide, centers_px = mosaic(background, area_mm2, seed, tumor_rows=tumor_rows, tumor_side=tumor_side)
    with tempfile.TemporaryDirectory() as folder:
        write_slide(slide, Subject(), Path(folder), downsamples=(STORED_DOWNSAMPLE, 8))
        findings = analyze(open_one(Path(folder), None), model)
    top = [np.float32(region.outline_px) for region in findings.regions if region.kind == RegionKind.SUSPICIOUS][:3]
    return findings, any(
        cv2.pointPolygonTest(outline, center / STORED_DOWNSAMPLE, False) >= 0
        for outline in top
        for center in centers_px
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--counts", type=int, nargs=3, default=[20, 5, 5], help="mosaics of each kind at 10, 50 and 200 mm²"
    )
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--models", type=Path, help="a folder that keeps the folds' models between runs")
    options = parser.parse_args()
    print_hardware()
    with tempfile.TemporaryDirectory() as folder:
        folds = [(Model(own, Runtime()), unseen) for own, unseen in fold_models(options.models or Path(folder))]
    for model, _ in folds:
        remember_features(model)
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
                found if KINDS[kind][1] else "",
            )


if __name__ == "__main__":
    main()
