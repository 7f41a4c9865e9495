"""The two papers' tables, as far as the data at hand can show them."""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks.common import DATA, bach_rows, line, print_hardware
from pipeline.analysis import thread_pool
from pipeline.encoders.runtime import Runtime
from pipeline.features import hlac
from pipeline.features.encoder_choice import open_encoder
from pipeline.features.fields import Extractor, keep_relevant
from pipeline.model.card import PRESETS, Description, HlacOptions
from pipeline.slides.stills import open_image
from pipeline.training.data.examples import fit_scale, inspect_rows, measure_rows
from pipeline.training.data.published import kather_tiles, read_rows
from pipeline.training.fitting.fit import fit_model
from pipeline.training.fitting.novelty import subspace
from pipeline.training.fitting.relevance import filter_components, filter_tiles, fit_filter, tile_features
from pipeline.training.fitting.svm import Problem, balanced_weights, patient_folds
from pipeline.training.measuring.metrics import auc, measure
from pipeline.training.progress import silently
from pipeline.training.train import try_example

FILTERS = [f"F{number}" for number in range(1, 8)]
PUBLISHED = {
    "pftas": [95.2, 87.5, 92.7, 95.1, 96.8, 98.9, 99.5],
    "inception": [97.9, 94.7, 96.8, 98.0, 98.0, 99.5, 100],
}
DESCRIPTION = Description(name="paper", training_data="BreaKHis")


def recipe_for(encoder):
    changes = {
        "encoder": encoder,
        "filter_encoder": encoder,
        "filter": None,
        "pca": 100 if encoder == "inception" else None,
    }
    return PRESETS["paper"].model_copy(update=changes)


def kather(encoder, runtime, tile_step=1):
    classes = [paths[::tile_step] for paths in kather_tiles(DATA / "kather2016")]
    return tile_features([path for paths in classes for path in paths], recipe_for(encoder), runtime, silently), list(
        map(len, classes)
    )


def filter_table(encoder, pool):
    """The paper's own protocol: random 85/15 splits of tiles, which do not keep patients apart."""
    features, sizes = kather(encoder, Runtime())

    def accuracy(job):
        tiles, is_relevant = filter_tiles(job[0], sizes, job[1])
        train, test = train_test_split(np.arange(len(tiles)), test_size=0.15, stratify=is_relevant, random_state=job[1])
        svm = fit_filter(features[tiles[train]], is_relevant[train], filter_components(recipe_for(encoder)))
        return 100 * np.mean((svm.decide(features[tiles[test]])[:, 0] > 0) == is_relevant[test])

    ours = np.reshape(list(pool.map(accuracy, product(FILTERS, range(10)))), (7, 10)).mean(axis=1)
    line(f"{encoder}, published", *PUBLISHED[encoder])
    line(f"{encoder}, ours", *(f"{figure:.1f}" for figure in ours))


def at_most(rows, per_patient):
    """Evenly spaced among each patient's images."""
    if not per_patient:
        return rows
    patients = ([row for row in rows if row.patient == patient] for patient in sorted({row.patient for row in rows}))
    return [row for own in patients for row in own[:: -(-len(own) // per_patient)]]


def plain_accuracy(examples, train_paths, components):
    """By patient, of a bare SVM with the sum rule. `train` would leave a model that does not beat luck at one half."""
    patches = [np.concatenate([field.features for field in one.views[0]]) for one in examples]
    owners = np.repeat(np.arange(len(examples)), list(map(len, patches)))
    is_malignant = np.array([one.row.label == "malignant" for one in examples])
    is_trained = np.array([one.row.path in train_paths for one in examples])
    patients = np.unique([one.row.patient for one in examples], return_inverse=True)[1]
    features, own = np.concatenate(patches), owners[is_trained[owners]]
    weights = balanced_weights(patients[own], is_malignant[own])
    problem = Problem(features[is_trained[owners]], is_malignant[own, None], weights, components)
    svm = problem.fit(problem.search(patient_folds(patients[own], is_malignant[own])))
    is_right = (np.bincount(owners, np.tanh(svm.decide(features)[:, 0])) > 0) == is_malignant
    return np.mean([is_right[~is_trained & (patients == one)].mean() for one in set(patients[~is_trained])])


def filter_comparison(encoder, pool, runtime, per_patient, tile_step):
    """BreaKHis at 100×, over the five official folds, which put some case numbers on both sides."""
    rows = at_most(read_rows(DATA / "breakhis", magnification=100), per_patient)
    recipe = fit_scale(recipe_for(encoder), inspect_rows(rows, open_image, runtime.threads, silently)[0])
    extractor = Extractor(recipe, open_encoder(recipe, runtime), None)
    examples = measure_rows(rows, open_image, extractor, runtime.threads, silently, [extractor.encoder.precision])
    print(f"{len(rows)} images of {len({row.patient for row in rows})} patients, in {extractor.encoder.precision}")
    features, sizes = kather(encoder, runtime, tile_step)
    folds = [
        {row.path for row in read_rows(DATA / "breakhis", fold=path)} for path in sorted(DATA.glob("breakhis/folds/*"))
    ]

    def patch_count(chosen):
        return sum(len(field.weights) for example in chosen for field in example.views[0])

    def compare(name):
        kept = examples
        if name:
            tiles, is_relevant = filter_tiles(name, sizes)
            svm = fit_filter(features[tiles], is_relevant, filter_components(recipe))
            kept = [replace(one, views=[[keep_relevant(field, svm) for field in one.views[0]]]) for one in examples]
        kept = [one for one in kept if patch_count([one])]
        patients = len({one.row.patient for one in kept}) / len({one.row.patient for one in examples})
        shares = [
            f"{100 * share:.1f}"
            for share in (patch_count(kept) / patch_count(examples), len(kept) / len(examples), patients)
        ]
        if patients < 0.75:
            return name, *shares, "too few kept"
        figures = []
        for train in folds:
            card, heads = fit_model([one for one in kept if one.row.path in train], recipe, DESCRIPTION, None)
            figures.append(measure([try_example(one, card, heads) for one in kept if one.row.path not in train]))
        return (
            name or "none",
            *shares,
            *(
                f"{100 * np.mean([one[f'{level}_accuracy'] for one in figures]):.1f}"
                for level in ("patch", "image", "patient")
            ),
            f"{100 * np.mean([plain_accuracy(kept, train, recipe.pca) for train in folds]):.1f}",
        )

    line(
        f"{encoder} filter",
        "Patches kept",
        "Images kept",
        "Patients kept",
        "Patch accuracy",
        "Image accuracy",
        "Patient accuracy",
        "The same, bare SVM",
    )
    for cells in pool.map(compare, [None, *FILTERS]):
        line(*cells)


def hlac_comparison(pool):
    """BACH's normal fields against its carcinomas, by patient. Thresholds are the paper's: from the training images."""
    rows = [row for row in bach_rows() if row.label != "benign"]
    is_cancer, images = (
        np.array([row.label == "malignant" for row in rows]),
        [open_image(row.path, None).pixels for row in rows],
    )
    line("HLAC input", "Masks", "AUC", "Missed at 1σ", "False alarms at 1σ", "Missed at 2σ", "False alarms at 2σ")
    for image, invariant in product(("gray", "binary", "three-level"), (False, True)):
        options = HlacOptions(image=image, invariant=invariant)
        vectors, scores = np.stack(list(pool.map(hlac.describe, images, [options] * len(images)))), np.zeros(len(rows))
        for train, test in patient_folds([row.patient for row in rows], is_cancer):
            normal = vectors[train[~is_cancer[train]]]
            distance = subspace(options.contribution, 1)(normal).distance
            scores[test] = (distance(vectors[test]) - distance(normal).mean()) / distance(normal).std()
        errors = [
            f"{share:.0%}"
            for sigmas in (1, 2)
            for share in (np.mean(scores[is_cancer] <= sigmas), np.mean(scores[~is_cancer] > sigmas))
        ]
        line(image, "invariant" if invariant else "basic", f"{auc(scores[is_cancer], scores[~is_cancer]):.2f}", *errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare-inception", action="store_true", help="only compare the filters, with Inception")
    parser.add_argument("--images-per-patient", type=int, help="the most that the comparison takes")
    parser.add_argument("--tile-step", type=int, default=1, help="the comparison takes every so many of Kather's tiles")
    parser.add_argument("--precision", choices=["float32", "int8"], default="float32", help="of the comparison")
    options = parser.parse_args()
    print_hardware()
    runtime, compared = Runtime(precision=options.precision), "inception" if options.compare_inception else "pftas"
    with thread_pool(runtime.threads) as pool:
        if not options.compare_inception:
            line("Filter accuracy, %", *FILTERS)
            for encoder in PUBLISHED:
                filter_table(encoder, pool)
            hlac_comparison(pool)
        filter_comparison(compared, pool, runtime, options.images_per_patient, options.tile_step)


if __name__ == "__main__":
    main()
