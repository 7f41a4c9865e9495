"""HLAC as published, on the atlas's real gut biopsies: `python -m benchmarks.gut_hlac CLONES`."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.atlas import atlas_rows, open_atlas_slide
from benchmarks.colon_data import GUT
from benchmarks.common import line
from pipeline.features import hlac
from pipeline.model.card import HlacOptions
from pipeline.slides.protocol import Box
from pipeline.training.fitting.novelty import subspace
from pipeline.training.measuring.metrics import auc
from pipeline.training.seed import SEED

# The paper's pictures were taken at 20×.
FIELD_PX, MPP = np.array([1280, 960]), 0.5
FIELDS_PER_SLIDE, THUMBNAIL_PX = 30, (20, 15)
# Tissue is where a pixel's channels differ by so much.
MIN_CHROMA, MIN_TISSUE_SHARE = 20, 0.5
OPTIONS = HlacOptions()


def field_vectors(clones, row):
    with open_atlas_slide(clones, row) as slide:
        width, height = (FIELD_PX * MPP / float(row["mpp"])).round().astype(int).tolist()
        rows, columns = slide.height_px // height, slide.width_px // width
        across, down = THUMBNAIL_PX
        small = slide.read(Box(0, 0, columns * width, rows * height), columns * across, rows * down).pixels
        shares = (np.ptp(small, axis=2) > MIN_CHROMA).reshape(rows, down, columns, across).mean(axis=(1, 3))
        cells = np.random.default_rng(SEED).permutation(np.argwhere(shares > MIN_TISSUE_SHARE))[:FIELDS_PER_SLIDE]
        boxes = (Box(x * width, y * height, width, height) for y, x in cells.tolist())
        return [hlac.describe(slide.read(box, *FIELD_PX.tolist()).pixels, OPTIONS) for box in boxes]


def main(clones):
    vectors, cases = {}, {}
    for row in atlas_rows():
        if row["organ"] in GUT and (row["specimen"], row["stain"]) == ("biopsy", "H&E"):
            vectors.setdefault(row["patient"], []).extend(field_vectors(clones, row))
            cases[row["patient"]] = row
    harmless, scores = [patient for patient, row in cases.items() if row["label"] == "benign"], {}
    line("Diagnosis", "Label", "Fields", "Past 2σ", "Worst, in σ")
    for patient, row in cases.items():
        normal = np.array([vector for other in harmless if other != patient for vector in vectors[other]])
        distance = subspace(OPTIONS.contribution, 1)(normal).distance
        own = scores[patient] = (distance(np.array(vectors[patient])) - distance(normal).mean()) / distance(
            normal
        ).std()
        line(row["diagnosis"], row["label"], len(own), int(np.sum(own > 2)), f"{own.max():.1f}")
    neoplasms = [patient for patient in cases if patient not in harmless]
    line("Patients", "Count", "Fields", "Fields past 1σ", "Fields past 2σ", "Patients with a field past 2σ")
    for title, patients in (("Harmless", harmless), ("Neoplasm", neoplasms)):
        fields = np.concatenate([scores[patient] for patient in patients])
        flagged = sum(scores[patient].max() > 2 for patient in patients)
        line(title, len(patients), len(fields), f"{np.mean(fields > 1):.0%}", f"{np.mean(fields > 2):.0%}", flagged)
    worst = ([scores[patient].max() for patient in side] for side in (neoplasms, harmless))
    print(f"AUC of each patient's worst field: {auc(*worst):.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
