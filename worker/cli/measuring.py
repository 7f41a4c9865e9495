"""Commands that measure a model on labeled images."""

import json
from pathlib import Path
from typing import Annotated

import typer

from worker.cli.from_service import FromService, IncludeUnstated, check_options, validate_from_service
from worker.cli.models import Fold, Magnification, Manifest, let_others_read
from worker.cli.options import (
    AsJson,
    Config,
    DataDir,
    Device,
    ModelDir,
    Mpp,
    Tissue,
    err,
    out,
    settings_from,
    table,
    track,
)
from worker.cli.outcomes import (
    FalseAlarmRate,
    MissRate,
    Prevalence,
    SkipBadRows,
    SlidesDir,
    exit_if_left_out,
    lab_habits,
    report_outcome,
)

app = typer.Typer()


@app.command()
def validate(
    command: typer.Context,
    out_dir: Annotated[Path, typer.Option("--out", help="Gets the validated bundle and its page.", metavar="DIR")],
    manifest: Annotated[Path | None, typer.Argument(help="A CSV with whole slides' path, label and patient.")] = None,
    from_service: FromService = False,
    include_unstated: IncludeUnstated = False,
    model: ModelDir = None,
    tissue: Tissue = None,
    miss_rate: MissRate = "2%",  # type: ignore[assignment]
    false_alarm_rate: FalseAlarmRate = "5%",  # type: ignore[assignment]
    prevalence: Prevalence = "10%",  # type: ignore[assignment]
    slides: SlidesDir = None,
    skip_bad_rows: SkipBadRows = False,
    as_json: AsJson = False,
    mpp: Mpp = None,
    device: Device = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Set a model's slide thresholds from whole slides with known diagnoses. Exits with 1 if any was left out."""
    from pipeline.analysis import Model
    from pipeline.training.measuring.thresholds import Rates
    from worker.analysis.model_cache import runtime_of
    from worker.local.training import LabeledImages
    from worker.local.validation import validate_model

    check_options(command)
    if not manifest:
        let_others_read()
        validate_from_service(command, settings_from(config, data_dir=data_dir, tissue=tissue), model, out_dir)
        return
    settings = settings_from(config, model=model, device=device, tissue=tissue)
    loaded = Model(settings.default_model, runtime_of(settings))
    let_others_read()
    outcome = validate_model(
        LabeledImages(manifest, mpp, habits=lab_habits(settings, slides, skip_bad_rows=skip_bad_rows)),
        loaded,
        out_dir,
        tissue=settings.tissue,
        rates=Rates(miss_rate, false_alarm_rate),
        prevalence=prevalence,
        track=track,
        warn=err.print,
    )
    report_outcome(outcome, out_dir, as_json=as_json)
    exit_if_left_out(outcome.left_out)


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
        LabeledImages(manifest, mpp, magnification, fold, lab_habits(settings, None, skip_bad_rows=False)),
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
    exit_if_left_out(evaluation.unread)
