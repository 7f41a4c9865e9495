"""Training from one label for each slide, through `histogate train` and `analyze`, on mosaics of real fields."""

import argparse
import csv
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.common import line, print_hardware
from benchmarks.diagnosed_mosaics import BREAST_FIELD_PX, write_breast_mosaics, write_colon_mosaics
from benchmarks.mosaics import GROUPS, VERDICTS, deal_groups, load
from pipeline.analysis import analyze
from pipeline.findings import RegionKind
from pipeline.model.card import Label
from pipeline.training.measuring.metrics import auc
from worker.cli.main import app
from worker.intake.files.inputs import open_one


def train(rows, tissue, out):
    with (manifest := out.with_suffix(".csv")).open("w", newline="") as file:
        columns = ("path", "label", "patient", "mpp")
        csv.writer(file).writerows([columns, *([getattr(row, name) for name in columns] for row in rows)])
    app(["train", str(manifest), "--tissue", tissue, "--out", str(out)], standalone_mode=False)
    return out


def colon(folder):
    """Each of EBHI's patients is tested once, by a model that two thirds of them trained."""
    rows, known, counts, reasons = write_colon_mosaics(folder / "colon"), {}, Counter(), Counter()
    order = sorted(np.random.default_rng(0).permutation(rows), key=lambda row: row.label == Label.MALIGNANT)
    folds = {row.patient: index % 3 for index, row in enumerate(order)}
    for fold in sorted(set(folds.values())):
        model = load(
            train([row for row in rows if folds[row.patient] != fold], "colon", folder / f"colon-{fold}"), known
        )
        for row in (row for row in rows if folds[row.patient] == fold):
            found = analyze(open_one(row.path, row.mpp), model, tissue="colon")
            counts[row.label == Label.MALIGNANT, found.verdict] += 1
            reasons[found.reason] += 1
    line("EBHI's patients", *VERDICTS)
    for name, has_cancer in (("With cancer", True), ("Without", False)):
        line(name, *(counts[has_cancer, verdict] for verdict in VERDICTS))
    print(*(f"{count}: {reason}" for reason, count in reasons.items() if reason), sep="\n")


def breast(folder):
    """Four of six groups train, and two are tested, in three turns. A mosaic holds fields of one group alone."""
    random, known = np.random.default_rng(0), {}
    groups = deal_groups(random)
    slides = [write_breast_mosaics(group, folder / f"group{index}", random) for index, group in enumerate(groups)]
    fields = [[row for rows in group.values() for row in rows] for group in groups]
    results = {}
    for name, labeled in (("slides", slides), ("fields", fields)):
        aucs, hits = results.setdefault(name, ([], Counter()))
        for turn in range(GROUPS // 2):
            rows = [row for index, own in enumerate(labeled) if index // 2 != turn for row in own]
            model, scores = load(train(rows, "breast", folder / f"{name}-{turn}"), known), {True: [], False: []}
            for row, center_px in (slides[2 * turn] | slides[2 * turn + 1]).items():
                found = analyze(open_one(row.path, row.mpp), model, tissue="breast")
                scores[center_px is not None].append(found.assessment.malignancy)
                top = next((region for region in found.regions if region.kind == RegionKind.SUSPICIOUS), None)
                if center_px is not None:
                    hits[top and bool(np.all(np.abs(top.hot_spot_px - center_px) <= BREAST_FIELD_PX / 2))] += 1
            aucs.append(auc(scores[True], scores[False]))
    line("Labels on", "AUC of each turn", "Mean", "Top region on the tumor", "Elsewhere", "No region")
    for name, (aucs, hits) in results.items():
        line(name, ", ".join(f"{one:.3f}" for one in aucs), np.mean(aucs), hits[True], hits[False], hits[None])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tissue", choices=["colon", "breast"])
    run = {"colon": colon, "breast": breast}[parser.parse_args().tissue]
    print_hardware()
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder))


if __name__ == "__main__":
    main()
