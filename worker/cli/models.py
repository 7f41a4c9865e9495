"""The command that builds a model."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from worker.cli.options import Config, Device, Mpp, Tissue, err, out, settings_from, table, track

app = typer.Typer()

Manifest = Annotated[Path, typer.Argument(help="A CSV with path, label and patient, or a BreaKHis folder.")]
Magnification = Annotated[int | None, typer.Option(help="BreaKHis: use only 40, 100, 200 or 400.")]
Fold = Annotated[Path | None, typer.Option(help="BreaKHis: an official fold file.", metavar="FILE")]
FilterChoice = Literal["F1", "F2", "F3", "F4", "F5", "F6", "F7", "none"]


@app.command()
def train(
    manifest: Manifest,
    out_dir: Annotated[Path, typer.Option("--out", help="The bundle's folder.", metavar="DIR")],
    preset: Annotated[
        Literal["default", "travel", "paper"],
        typer.Option(help="`travel` is for use at other labs, and `paper` is the published method."),
    ] = "default",
    mpp: Mpp = None,
    name: Annotated[str | None, typer.Option(help="For the card; else the folder's name.")] = None,
    tissue: Tissue = None,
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
) -> None:
    """Build a model bundle from labeled images."""
    from worker.local.training import LabeledImages, TrainingOptions, train_model

    settings = settings_from(config, device=device, tissue=tissue)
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
    )
    let_others_read()
    trained = train_model(LabeledImages(manifest, mpp, magnification, fold), out_dir, settings, options, track)
    card, left_out = trained.card, trained.left_out
    if left_out:
        first = ", ".join(row.where for row in left_out[:5])
        err.print(
            f"Left out {len(left_out)} images that are too coarse, too small or without tissue "
            f"at {card.mpp} µm/px, such as {first}."
        )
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
