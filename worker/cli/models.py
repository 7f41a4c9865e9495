"""The command that builds a model."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from pipeline.errors import HistogateError
from worker.cli.options import Config, Device, Mpp, Tissue, err, out, settings_from, table, track

if TYPE_CHECKING:
    from pipeline.model.card import Recipe
    from pipeline.training.data.manifest import Row
    from worker.config.sections import CustomEncoder

app = typer.Typer()

Manifest = Annotated[Path, typer.Argument(help="A CSV with path, label and patient, or a BreaKHis folder.")]
Magnification = Annotated[int | None, typer.Option(help="BreaKHis: use only 40, 100, 200 or 400.")]
Fold = Annotated[Path | None, typer.Option(help="BreaKHis: an official fold file.", metavar="FILE")]
FilterChoice = Literal["F1", "F2", "F3", "F4", "F5", "F6", "F7", "none"]


@app.command()
def train(
    manifest: Manifest,
    out_dir: Annotated[Path, typer.Option("--out", help="The bundle's folder.", metavar="DIR")],
    preset: Annotated[Literal["default", "paper"], typer.Option(help="`paper` is the published method.")] = "default",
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
    magnification: Magnification = None,
    fold: Fold = None,
    features: Annotated[Literal["inception", "pftas"] | None, typer.Option(help="The papers' features.")] = None,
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
    from pipeline.model.card import Description
    from pipeline.training.train import Training
    from worker.analysis.model_cache import runtime_of
    from worker.intake.files.inputs import open_one

    settings = settings_from(config, device=device, tissue=tissue)
    custom = settings.encoder if preset == "default" and not features else None
    recipe = _recipe(preset, custom, features, relevance, hlac or [], pca=pca, aggregation=aggregation)
    rows = manifest_rows(manifest, mpp, magnification, fold, "train")
    if custom and not custom.path.is_file():
        raise HistogateError(f"The encoder {custom.path} does not exist.")
    prepare_bundle_folder(out_dir)
    description = Description(
        name=re.sub(r"[^\w.-]+", "-", name or out_dir.resolve().name, flags=re.ASCII)[:48],
        tissue=settings.tissue,
        stain=stain,
        training_data=source or f"A lab's own manifest of {len(rows)} images.",
        terms=terms,
    )
    training = Training(
        recipe, description, open_one, runtime_of(settings), kather, custom.path if custom else None, track
    )
    card, left_out = training.run([replace(row, subtype=None) for row in rows] if ignore_subtype else rows, out_dir)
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


def prepare_bundle_folder(folder: Path) -> None:
    from pipeline.model.card import CARD_FILE

    others = folder.exists() and any(path.suffix not in (".npz", ".onnx") for path in folder.iterdir())
    if others and not (folder / CARD_FILE).exists():
        raise HistogateError(f"{folder} holds other files. Give the bundle a folder of its own.")
    # A bundle holds no readable patient data, and the service often runs as another user.
    os.umask(0o022)
    folder.mkdir(parents=True, exist_ok=True)


def manifest_rows(
    manifest: Path, mpp: float | None, magnification: int | None, fold: Path | None, side: str
) -> "list[Row]":
    from pipeline.training.data.published import read_rows

    return [
        replace(row, mpp=row.mpp or mpp)
        for row in read_rows(manifest, magnification=magnification, fold=fold, side=side)
    ]


def _recipe(
    preset: str,
    custom: "CustomEncoder | None",
    features: str | None,
    relevance: str | None,
    hlac: list[str],
    **chosen: Any,
) -> "Recipe":
    from pydantic import ValidationError

    from pipeline.model.card import PRESETS, Recipe

    recipe = PRESETS[preset].model_dump()
    if features:
        recipe |= {"encoder": features, "filter_encoder": features, "patch_px": 150} | (
            {"pca": None} if features == "pftas" else {}
        )
    if custom:
        recipe |= {"encoder": "custom", "patch_px": custom.input_px, "mpp": custom.mpp}
        recipe["custom_input"] = custom.model_dump(include={"layout", "mean", "std"})
    if relevance:
        recipe["filter"] = None if relevance == "none" else relevance
    for key, _, given in (option.partition("=") for option in hlac):
        recipe["hlac"][key] = given.split(",") if key == "widths_px" else given
    try:
        return Recipe(**recipe | {key: option for key, option in chosen.items() if option})
    except ValidationError as error:
        problem = error.errors()[0]
        raise HistogateError(f"--{' '.join(map(str, problem['loc'][:2]))}: {problem['msg']}.") from None
