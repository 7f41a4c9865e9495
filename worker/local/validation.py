"""Measures a model on labeled images. The command line and the Python API share it."""

from collections.abc import Callable
from pathlib import Path

from pipeline.analysis import Model
from pipeline.errors import HistogateError
from pipeline.training.measuring.evaluation import Evaluation, evaluate_rows
from pipeline.training.measuring.outcome import Outcome
from pipeline.training.measuring.page import evaluation_page
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.progress import Track, silently
from pipeline.training.validate import Validator
from worker.intake.files.inputs import open_one
from worker.local.labeled_slides import SuitedSlides
from worker.local.training import LabeledImages, prepare_bundle_folder


def validate_model(
    images: LabeledImages,
    model: Model,
    out_dir: Path,
    *,
    tissue: str | None,
    rates: Rates,
    prevalence: float,
    track: Track = silently,
    warn: Callable[[str], None],
) -> Outcome:
    """Writes the bundle with its slide thresholds, and its page, into `out_dir`."""
    rows = images.rows("test")
    if not (tissue := tissue or model.card.slide_tissue):
        raise HistogateError("The model names no tissue. Say which organ these slides show with --tissue.")
    # Validation has its own rule for what it may replace.
    prepare_bundle_folder(out_dir, replace=True)
    slides = SuitedSlides(model.card, tissue)
    return Validator(model, tissue, open_one, rates, prevalence, track, warn, slides.with_header).run(rows, out_dir)


def evaluate_model(
    images: LabeledImages, model: Model, page: Path, *, tissue: str | None, track: Track = silently
) -> Evaluation:
    """Writes the page if any image could be analyzed. `tissue` serves where a header names none."""
    rows, slides = images.rows("test"), SuitedSlides(model.card, None)
    page.parent.mkdir(parents=True, exist_ok=True)
    evaluation = evaluate_rows(rows, slides.open, model, track, lambda path: slides.stated_tissues[path] or tissue)
    if evaluation.trials:
        page.write_text(evaluation_page(evaluation, model.bundle), "utf-8")
    return evaluation
