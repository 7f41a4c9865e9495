"""The shipped models on images that they never saw: `python -m benchmarks.starters ATLAS [PART ...]`."""

import argparse
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.colon_data import GUT, listed, write_manifests
from benchmarks.common import DATA, line
from pipeline.analysis import Model, assess_fields, measure_slide, thread_pool
from pipeline.decision.mandate import mandate_for_still
from pipeline.decision.verdict import judge
from pipeline.encoders.runtime import Runtime
from pipeline.findings import Assessment
from pipeline.model.card import PRESETS, SHIPPED_MODELS, Description, Label
from pipeline.slides.files import open_file
from pipeline.slides.scale import scale_problem
from pipeline.training.data.manifest import Row, read_manifest
from pipeline.training.measuring.metrics import Trial, measure
from pipeline.training.train import Training

FIGURES = ("auc", "unfamiliar", "verdicts_given", "verdicts_right", "wrong_verdicts")
KATHER_MPP = 0.495


@cache
def shipped(name, precision="float32"):
    return Model(SHIPPED_MODELS[name], Runtime(precision=precision))


def measured(path, mpp, model):
    slide = open_file(path, mpp)
    return None if scale_problem(slide, model.card.mpp) else measure_slide(slide, model.extractor, model.threads)


def assessed(found, card, heads, *, is_still):
    return assess_fields(found.fields, found.flaws, card, heads, is_still=is_still)[0] if found else Assessment()


def try_stills(rows, model, card, heads):
    """As `analyze` judges them if the model's own tissue is stated, or none."""
    mandate = mandate_for_still(card, heads.classifier, None)
    found = (assessed(measured(row.path, row.mpp, model), card, heads, is_still=True) for row in rows)
    return [Trial(row, own, judge(own, mandate, card.rule)) for row, own in zip(rows, found, strict=True)]


def print_figures(title, trials):
    figures = measure(trials)
    line(title, len(trials), *(f"{figures[name]:.3f}" if name in figures else "" for name in FIGURES))


def print_shipped(name, title, rows):
    model = shipped(name)
    print_figures(f"{name}, {title}", try_stills(rows, model, model.card, model.bundle.heads))


def rows_of(name):
    return read_manifest(DATA / name / "manifest.csv")


def glas(_options):
    """The method was chosen on the odd-numbered patients, and the organ check's weights on all."""
    for title, remainder in (("odd", 1), ("even", 0)):
        rows = [row for row in rows_of("glas") if int(row.patient) % 2 == remainder]
        print_shipped("colon", f"GlaS, {title} patients", rows)


def organs(_options):
    tiles = sorted(DATA.glob("kather2016/*/*.*"))[::10]
    labels = (Label.MALIGNANT if "TUMOR" in tile.parent.name.upper() else Label.BENIGN for tile in tiles)
    kather = [Row("", tile, label, tile.name, mpp=KATHER_MPP) for tile, label in zip(tiles, labels, strict=True)]
    for name in ("bach", "breakhis"):
        print_shipped("colon", name, rows_of(name))
    for name in ("bach", "glas", "ebhi"):
        print_shipped("breast", name, rows_of(name))
    print_shipped("breast", "Kather, every tenth", kather)


def held_out(options):
    """Each fold leaves out one harmless colon case, and its share of EBHI's patients."""
    with TemporaryDirectory() as folder:
        write_manifests(options.atlas, Path(folder))
        rows, others = (read_manifest(Path(folder) / f"{name}.csv") for name in ("colon", "other-organs"))
    description, model = Description(name="fold", training_data="EBHI"), shipped("colon")
    training = Training(PRESETS["travel"], description, open_file, Runtime(), other_organs=others)
    recipe, relevance, examples = training.measure(rows)
    fit = training.fitter(recipe, relevance)
    slides = [row for row in listed(options.atlas) if row["organ"] == GUT[0]]
    harmless = [row for row in slides if row["label"] == "benign"]
    for_slides = shipped("colon", options.slide_precision)
    neoplasms = {row["path"].stem: measured(row["path"], None, for_slides) for row in slides if row not in harmless}
    stills = [row for row in rows if row.patient.startswith("ebhi")]
    patients, trials, lines = sorted({row.patient for row in stills}), [], []
    for fold, case in enumerate(harmless):
        left_out = {case["patient"].casefold(), *patients[fold :: len(harmless)]}
        with thread_pool(1):
            card, heads = fit([one for one in examples if one.row.patient not in left_out and one.views[0]])
        trials += try_stills([row for row in stills if row.patient in left_out], model, card, heads)
        found = [measured(case["path"], None, for_slides), *neoplasms.values()]
        lines.append([case["path"].stem, *(_score(assessed(own, card, heads, is_still=False)) for own in found)])
    print_figures("colon, EBHI held out", trials)
    line("Harmless case left out", "Its score", *neoplasms)
    for cells in lines:
        line(*cells)


def _score(assessment):
    return f"{assessment.malignancy or 0:.2f}{'' if assessment.familiar else ' (unfamiliar)'}"


def main():
    parts = {part.__name__: part for part in (glas, organs, held_out)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atlas", type=Path, help="the atlas's slides, exported at 2 µm/px")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}")
    parser.add_argument("--slide-precision", choices=["float32", "int8"], default="float32")
    options = parser.parse_args()
    line("Model and images", "Images", *FIGURES)
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
