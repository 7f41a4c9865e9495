"""Commands that measure a model on labeled images."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worker.cli.models import Fold, Magnification, Manifest, let_others_read
from worker.cli.options import AsJson, Config, Device, ModelDir, Mpp, Tissue, err, out, settings_from, table, track

if TYPE_CHECKING:
    from pipeline.training.data.manifest import Row
    from pipeline.training.measuring.outcome import Outcome

app = typer.Typer()


def _parse_share(written: str, *, below: float) -> float:
    number = written.strip().replace(",", ".")
    try:
        share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        share = 0
    if not 0 < share < below:
        raise typer.BadParameter(f"give a share above 0 and under {below:.0%}, such as 2% or 0.02")
    return share


def _share(words: str, below: float) -> Any:
    return typer.Option(help=words, parser=lambda written: _parse_share(written, below=below), metavar="SHARE")


@app.command()
def validate(
    manifest: Annotated[Path, typer.Argument(help="A CSV with the path, label and patient of whole slides.")],
    out_dir: Annotated[Path, typer.Option("--out", help="Gets the validated bundle and its page.", metavar="DIR")],
    model: ModelDir = None,
    tissue: Tissue = None,
    miss_rate: Annotated[float, _share("Of cancer patients, how many may have all slides called benign.", 0.5)] = "2%",  # type: ignore[assignment]
    false_alarm_rate: Annotated[
        float, _share("Of other patients, how many may have a slide called malignant.", 0.5)
    ] = "5%",  # type: ignore[assignment]
    prevalence: Annotated[
        float, _share("Of the lab's patients, how many have cancer. For predictive values.", 1)
    ] = "10%",  # type: ignore[assignment]
    as_json: AsJson = False,
    mpp: Mpp = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Set a model's slide thresholds from whole slides with known diagnoses. Exits with 1 if any was left out."""
    from pipeline.analysis import Model
    from pipeline.model.bundle import VALIDATION_PAGE
    from pipeline.training.measuring.thresholds import Rates
    from worker.analysis.model_cache import runtime_of
    from worker.local.training import LabeledImages
    from worker.local.validation import validate_model

    settings = settings_from(config, model=model, device=device, tissue=tissue)
    loaded = Model(settings.default_model, runtime_of(settings))
    let_others_read()
    outcome = validate_model(
        LabeledImages(manifest, mpp),
        loaded,
        out_dir,
        tissue=settings.tissue,
        rates=Rates(miss_rate, false_alarm_rate),
        prevalence=prevalence,
        track=track,
        warn=err.print,
    )
    (_print_json if as_json else _print_outcome)(outcome)
    if shortfall := outcome.validation.shortfall:
        err.print(shortfall)
    tissue = outcome.validation.tissue
    err.print(f"Saved the model for {tissue} in {out_dir}. Read {out_dir / VALIDATION_PAGE} before you use it.")
    _exit_if_left_out(outcome.left_out)


@app.command()
def evaluate(
    manifest: Manifest,
    model: ModelDir = None,
    out_file: Annotated[Path, typer.Option("--out", help="The page to write.", metavar="FILE")] = Path(
        "evaluation.html"
    ),
    as_json: AsJson = False,
    mpp: Mpp = None,
    tissue: Tissue = None,
    magnification: Magnification = None,
    fold: Fold = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Measure a model on labeled images, and write a page of charts. Exits with 1 if any was left out."""
    from pipeline.analysis import Model
    from worker.analysis.model_cache import runtime_of
    from worker.local.training import LabeledImages
    from worker.local.validation import evaluate_model

    settings = settings_from(config, model=model, device=device, tissue=tissue)
    images, loaded = (
        LabeledImages(manifest, mpp, magnification, fold),
        Model(settings.default_model, runtime_of(settings)),
    )
    page = out_file if out_file.suffix else out_file / "evaluation.html"
    evaluation = evaluate_model(images, loaded, page, tissue=settings.tissue, track=track)
    if evaluation.trials:
        if as_json:
            about = {"model": str(loaded.bundle.identity), "images": len(evaluation.trials)}
            print(json.dumps(about | evaluation.figures | {"intervals": evaluation.intervals}))
        else:
            out.print(table(["figure", "value", "95% interval"], evaluation.lines()))
        err.print(f"Wrote {page}. The figures mean little if these patients were in the training data.")
    _exit_if_left_out(evaluation.unread)


def _print_outcome(outcome: "Outcome") -> None:
    figures = (
        [name, f"{value:.1%}", f"{low:.1%} to {high:.1%}"] for name, (value, low, high) in outcome.figures.items()
    )
    out.print(table(["figure", "value", "95% interval"], figures, "Each patient left out"))
    out.print(outcome.validation.record.summary)
    if wrong := outcome.mistakes():
        mistakes = ([slide.row.where, slide.row.path, slide.row.label, slide.found.verdict] for slide in wrong)
        out.print(table(["manifest", "slide", "label", "verdict"], mistakes, "Mistakes"))


def _print_json(outcome: "Outcome") -> None:
    slides = [
        {"path": str(slide.row.path), "label": slide.row.label, "patient": slide.row.patient}
        | {name: found for name, found in asdict(slide.found).items() if name in ("verdict", "reason", "malignancy")}
        for _, slide in outcome.slides()
    ]
    print(json.dumps(outcome.validation.model_dump(mode="json") | {"slides": slides}))


def _exit_if_left_out(reasons: "dict[Row, str]") -> None:
    for row, reason in reasons.items():
        err.print(f"Left out {row.where}, {row.path.name}: {reason}")
    if reasons:
        raise typer.Exit(1)
