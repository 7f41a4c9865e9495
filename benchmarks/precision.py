"""Each precision, and the GPU if there is one, against the CPU in float32. It fails if the default strays."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import bach_rows, line, print_hardware
from pipeline.analysis import Model, analyze, thread_pool
from pipeline.encoders.runtime import Runtime, has_gpu, usable_cores
from pipeline.model.card import PRESETS, Description
from pipeline.training.fitting.svm import patient_folds
from pipeline.training.train import Training
from worker.intake.files.inputs import open_one

MIN_UNCHANGED = 0.99


def fold_models(folder):
    """Each model's folder, with the rows that it never saw."""
    rows = bach_rows()
    for number, (train, test) in enumerate(patient_folds([row.patient for row in rows], [row.subtype for row in rows])):
        training = Training(PRESETS["default"], Description(name="fold", training_data="BACH"), open_one, Runtime())
        if not (folder / str(number)).exists():
            training.run([replace(rows[index], subtype=None) for index in train], folder / str(number))
        yield folder / str(number), [rows[index] for index in test]


def analyze_unseen(folds, runtime):
    found = []
    for folder, unseen in folds:
        model = Model(folder, runtime)
        with thread_pool(usable_cores()) as pool:
            found += pool.map(lambda row, model=model: analyze(open_one(row.path, row.mpp), model), unseen)
    return np.array([findings.verdict for findings in found]), np.array(
        [findings.assessment.malignancy for findings in found]
    )


def check(model_folder):
    device, exact = "cuda" if has_gpu() else "cpu", None
    line("Device", "Precision", "AUC", "Accuracy", "Verdicts unchanged", "Reversed", "Largest change of `malignancy`")
    with tempfile.TemporaryDirectory() as scratch:
        folds = list(fold_models(model_folder or Path(scratch)))
        truth = np.array([row.label == "malignant" for _, unseen in folds for row in unseen])
        for kind in dict.fromkeys([("cpu", "float32"), ("cpu", "int8"), (device, "float32"), (device, "float16")]):
            verdicts, scores = analyze_unseen(folds, Runtime(kind[0], threads=1, precision=kind[1]))
            exact = exact or (verdicts, scores)
            unchanged = np.mean(verdicts == exact[0])
            reversals = np.sum((verdicts != exact[0]) & (verdicts != "indeterminate") & (exact[0] != "indeterminate"))
            accuracy, change = np.mean((scores >= 0.5) == truth), np.abs(scores - exact[1]).max()
            line(*kind, roc_auc_score(truth, scores), f"{accuracy:.1%}", f"{unchanged:.1%}", reversals, change)
            assert unchanged >= MIN_UNCHANGED or kind[1] == "int8", "a default precision changes too many verdicts"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder that keeps the folds' models between runs")
    model_folder = parser.parse_args().models
    print_hardware()
    check(model_folder)


if __name__ == "__main__":
    main()
