"""The command that builds a model."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from worker.cli.from_service import FromService, IncludeUnstated, check_options, train_from_service
from worker.cli.options import Config, DataDir, Device, Mpp, Tissue, err, out, settings_from, table, track
from worker.cli.outcomes import (
    FalseAlarmRate,
    MissRate,
    Prevalence,
    SkipBadRows,
    SlidesDir,
    lab_habits,
    print_left_out,
    report_outcome,
)

app = typer.Typer()

MANIFEST_HELP = "A CSV with path, label and patient, or a BreaKHis folder."
Manifest = Annotated[Path, typer.Argument(help=MANIFEST_HELP)]
Magnification = Annotated[int | None, typer.Option(help="BreaKHis: use only 40, 100, 200 or 400.")]
Fold = Annotated[Path | None, typer.Option(help="BreaKHis: an official fold file.", metavar="FILE")]
FilterChoice = Literal["F1", "F2", "F3", "F4", "F5", "F6", "F7", "none"]


@app.command()
def train(
    command: typer.Context,
    out_dir: Annotated[Path, typer.Option("--out", help="The bundle's folder.", metavar="DIR")],
    manifest: Annotated[Path | None, typer.Argument(help=MANIFEST_HELP)] = None,
    from_service: FromService = False,
    include_unstated: IncludeUnstated = False,
    model_in_use: Annotated[
        Path | None,
        typer.Option("--model", help="With --from-service: the service's, if the settings lack it.", metavar="MODEL"),
    ] = None,
    preset: Annotated[
        Literal["default", "travel", "paper"],
        typer.Option(help="`travel` is for use at other labs, and `paper` is the published method."),
    ] = "default",
    mpp: Mpp = None,
    name: Annotated[str | None, typer.Option(help="For the card; else the folder's name.")] = None,
    tissue: Tissue = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the bundle in --out.")] = False,
    miss_rate: MissRate = "2%",  # type: ignore[assignment]
    false_alarm_rate: FalseAlarmRate = "5%",  # type: ignore[assignment]
    prevalence: Prevalence = "10%",  # type: ignore[assignment]
    slides: SlidesDir = None,
    skip_bad_rows: SkipBadRows = False,
    stain: Annotated[str, typer.Option(help="For the card. Slides that name another are skipped.")] = "H&E",
    source: Annotated[str | None, typer.Option(help="For the card: what the training data is.")] = None,
    terms: Annotated[str, typer.Option(help="For the card: the training data's terms.")] = "Not stated.",
    ignore_subtype: Annotated[bool, typer.Option("--ignore-subtype", help="Learn no subtypes.")] = False,
    kather: Annotated[
        Path | None, typer.Option(help="Fit the relevance filter on Kather's tiles.", metavar="DIR")
    ] = None,
    other_organs: Annotated[
        Path | None, typer.Option(help="Travel preset: images that the model must refuse.", metavar="MANIFEST")
    ] = None,
    magnification: Magnification = None,
    fold: Fold = None,
    features: Annotated[Literal["inception", "pftas"] | None, typer.Option(help="The papers' features.")] = None,
    encoder: Annotated[Path | None, typer.Option(help="A folder from `encoder import`.", metavar="DIR")] = None,
    pca: Annotated[int | None, typer.Option(help="Components; the paper has 100, 200, 400 and 600.", min=1)] = None,
    relevance: Annotated[FilterChoice | None, typer.Option("--filter", help="The relevance filter.")] = None,
    aggregation: Annotated[Literal["pool", "sum", "vote"] | None, typer.Option(help="From patches to a field.")] = None,
    hlac: Annotated[
        list[str] | None,
        typer.Option(help="An HLAC option, such as image=gray. May be repeated.", metavar="NAME=VALUE"),
    ] = None,
    device: Device = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Build a model bundle from diagnosed slides, labeled fields, or both."""
    from worker.local.training import LabeledImages, TrainingOptions, train_model

    check_options(command)
    settings = settings_from(config, data_dir=data_dir, device=device, tissue=tissue)
    options = TrainingOptions(
        preset=preset,
        name=name,
        stain=stain,
        source=source,
        terms=terms,
        ignore_subtype=ignore_subtype,
        kather=kather,
        other_organs=other_organs,
        features=features,
        encoder=encoder,
        pca=pca,
        filter=relevance,
        aggregation=aggregation,
        hlac=hlac or (),
        replace=replace,
        miss_rate=miss_rate,
        false_alarm_rate=false_alarm_rate,
        prevalence=prevalence,
    )
    let_others_read()
    if not manifest:
        train_from_service(command, settings, options, model_in_use, out_dir)
        return
    images = LabeledImages(
        manifest, mpp, magnification, fold, lab_habits(settings, slides, skip_bad_rows=skip_bad_rows)
    )
    trained = train_model(images, out_dir, settings, options, track, err.print)
    if trained.outcome:
        report_outcome(trained.outcome, out_dir)
        print_left_out(trained.left_out)
        # A lab's cases hold other stains and blank slides, so those are no failure.
        raise typer.Exit(1 if trained.unopened_count else 0)
    card = trained.card
    print_left_out(trained.left_out)
    out.print(
        table(
            ["figure", "value"],
            ([key, f"{figure:.3f}"] for key, figure in card.cross_validation.items()),
            "Cross-validated by patient",
        )
    )
    err.print(
        f"Saved {card.name} in {out_dir}. Use it with --model {out_dir}. "
        "For verdicts on whole slides, check it with `histogate validate` first."
    )


def let_others_read() -> None:
    """A bundle holds no readable patient data, and the service often runs as another user."""
    os.umask(0o022)
