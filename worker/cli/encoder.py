"""The command that brings in another encoder."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from worker.cli.options import err, out, table

app = typer.Typer()
encoder = typer.Typer(help="Bring your own encoder.", no_args_is_help=True)
app.add_typer(encoder, name="encoder")

CHECKED_PATCHES = 5


@encoder.command("import")
def import_model(
    name: Annotated[str, typer.Argument(help="A timm or transformers model: its name on the hub, or its folder.")],
    out_dir: Annotated[Path, typer.Option("--out", help="The encoder's folder.", metavar="DIR")],
    like: Annotated[
        str | None, typer.Option(help="Use this pathology encoder's published settings.", metavar="NAME")
    ] = None,
    mpp: Annotated[float | None, typer.Option(help="The µm per pixel that it was made for.", min=0.1, max=20)] = None,
    patch_px: Annotated[
        int | None, typer.Option(help="A patch's side, before it is resized for the model.", min=16, max=1024)
    ] = None,
    pooling: Annotated[
        Literal["class", "mean", "class+mean"] | None,
        typer.Option(help="The class token, the mean of the patch tokens, or both."),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the encoder that DIR holds.")] = False,
) -> None:
    """Turn a timm or transformers model into a checked ONNX encoder."""
    from pipeline.encoders.importing.importer import Overrides, import_encoder
    from pipeline.model.card import PRESETS
    from pipeline.synthetic.drawing import synthetic_field

    # An encoder holds no patient data, and another user may train with it.
    os.umask(0o022)
    pictures = [synthetic_field(seed, lesion=seed % 2 == 1, at_edge=seed == 2) for seed in range(CHECKED_PATCHES)]
    card = import_encoder(name, out_dir, pictures, Overrides(mpp, patch_px, pooling), like=like, replace=replace)
    settings = card.preprocessing.model_dump(exclude_none=True) | {"features": card.feature_count}
    title = f"{card.source}, with the published settings of {card.published_as}" if card.published_as else card.source
    out.print(title)
    out.print(table(["setting", "value"], settings.items()))
    if card.preprocessing.mpp is None:
        err.print(
            f"The model states no scale, so training will use {PRESETS['default'].mpp} µm/px. "
            "If it was made for pathology, import it with --mpp, which is 0.5 for most such models."
        )
    err.print(
        f"Saved the encoder in {out_dir}. Its features match PyTorch's to {card.relative_error:.0e} of their length. "
        f"Use it with `histogate train --encoder {out_dir}`."
    )
