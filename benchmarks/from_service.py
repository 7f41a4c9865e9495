"""Training and validation from a service full of generated features. The goal is 300 s and 4 GB for 2,000 slides."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import line, print_hardware, timed_s
from pipeline.features.examination import Measurements
from pipeline.findings import Flaws
from pipeline.model.bundle import load_bundle
from pipeline.model.card import model_folder
from tests.support.diagnoses import import_rows
from tests.support.held import hold
from tests.support.measurements import measurements
from tests.support.service import Service
from worker.local.held.methods import methods_of

SLIDE_MM2, FEATURE_COUNT, CANCER_SHARE = 100, 384, 0.25
TUMOR_FIELDS, TUMOR_SHIFT = 2, 1


def generate(recipe, seed, *, has_tumor):
    """Fields of the recipe's size, full of tissue. A tumor shifts a tenth of the features of a few."""
    places = np.array(list(np.ndindex(recipe.field_patches, recipe.field_patches)))
    field_mm2, random = len(places) * recipe.patch_mm2, np.random.default_rng(seed)
    count = round(SLIDE_MM2 / field_mm2)
    fields = []
    for field in measurements(seed, side=int(count**0.5) + 1, size=1).fields[:count]:
        features = random.standard_normal((len(places), FEATURE_COUNT), np.float32)
        features[:, : FEATURE_COUNT // 10] += TUMOR_SHIFT * (has_tumor and max(field.cell) < TUMOR_FIELDS)
        shape = {"patch_grid": (recipe.field_patches,) * 2, "places": places, "weights": np.ones(len(places))}
        fields.append(replace(field, **shape, features=features, tissue_mm2=field_mm2, unfiltered_weight=len(places)))
    return Measurements(fields, Flaws(tissue_mm2=count * field_mm2, looks_like_he=True))


def fill(lab, method, count, first_patient, result):
    """One slide for each patient, which is the most work for so many slides."""
    key, rows = method.key, []
    for patient in range(first_patient, first_patient + count):
        has_tumor = patient % round(1 / CANCER_SHARE) == 0
        measured = generate(method.bundle.card.recipe, patient, has_tumor=has_tumor)
        hold(lab.context, measured, key, f"P{patient}", f"A{patient}", **result)
        rows.append(f"A{patient},,{'malignant' if has_tumor else 'benign'}")
    return rows


def run_with_children(*command):
    """Seconds, and the most MB that the command and its processes held together, sampled five times a second."""
    started, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(one.memory_info().rss for one in family))
            time.sleep(0.2)
    assert process.returncode == 0, command
    return time.perf_counter() - started, peak_bytes / 2**20


def measure(folder, verb, in_use, options, *, first_patient):
    lab, bundle, count = Service(folder, model=str(in_use)), load_bundle(in_use), options.count
    result = {} if options.rescore else {"model": str(bundle.identity), "malignancy": 0.5, "familiar": True}
    try:
        rows = fill(lab, methods_of(bundle)[0], count, first_patient, result)
        import_s = timed_s(lambda: import_rows(lab, *rows))
        command = (sys.executable, "-m", "histogate", verb, "--from-service", "--tissue", "colon")
        seconds, peak_mb = run_with_children(*command, "--out", folder / "model", "--config", lab.config)
        kept_kb = sum(row.size_bytes for row in lab.rows("slide_features")) / count / 1000
        line(verb, count, seconds, peak_mb, kept_kb, import_s)
    finally:
        lab.close()
    return folder / "model"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--model", default="colon", help="whose recipe made the features; it is the one in use")
    parser.add_argument("--rescore", action="store_true", help="store no scores, so the comparison computes them")
    options = parser.parse_args()
    in_use = model_folder(options.model, Path.cwd())
    print_hardware()
    line("Command", "Slides", "Seconds", "Peak MB", "Kept kB a slide", "Import, seconds")
    line(*["---"] * 6)
    with tempfile.TemporaryDirectory() as name:
        trained = measure(Path(name) / "first", "train", in_use, options, first_patient=0)
        measure(Path(name) / "second", "validate", trained, options, first_patient=options.count)


if __name__ == "__main__":
    main()
