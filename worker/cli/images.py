"""Commands that take image files."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from worker.cli.options import AsJson, Config, Device, ModelDir, Mpp, Tissue, err, out, settings_from, table

app = typer.Typer()

Paths = Annotated[list[Path], typer.Argument(help="Files or folders: DICOM, scanners' slide files, PNG, JPEG or TIFF.")]


@app.command()
def analyze(
    paths: Paths,
    model: ModelDir = None,
    mpp: Mpp = None,
    tissue: Tissue = None,
    as_json: AsJson = False,
    out_dir: Annotated[
        Path | None, typer.Option("--out", help="Gets a folder of pictures and reports per slide.", metavar="DIR")
    ] = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Analyze files and folders without the service. Exits with 1 if any of them failed."""
    from rich.progress import Progress

    from worker.analysis.model_cache import Models
    from worker.intake.files.inputs import find_inputs
    from worker.local.analysis import Analyzer
    from worker.results.formats import json_line

    settings, records = settings_from(config, model=model, device=device, tissue=tissue), []
    inputs, models = find_inputs(paths), Models(settings)
    if settings.model:
        # A mistake in it must show whatever the files are.
        models.get(settings.model)
    bar = Progress(console=err, transient=True, disable=not err.is_terminal, redirect_stdout=False)
    task = bar.add_task("Analyzing", total=1, visible=False)
    analyzing = Analyzer(settings, models, mpp).analyze_all(
        inputs, out_dir, lambda share: bar.update(task, completed=share, visible=share < 1), err.print
    )
    with bar, closing(analyzing) as found:
        for record in found:
            records.append(record)
            if as_json:
                print(json_line(record), end="", flush=True)
    if not as_json:
        columns = ["source", "status", "verdict", "validated", "malignancy", "anomalous", "tissue_mm2", "reason"]
        columns += ["rescan_reason"] * any(record.needs_rescan for record in records)
        out.print(table(columns, ([getattr(record, column) for column in columns] for record in records)))
    if any(record.status == "failed" for record in records):
        raise typer.Exit(1)


@app.command()
def route(
    paths: Paths, sender: Annotated[str, typer.Option(help="The AE title to assume.")] = "", config: Config = None
) -> None:
    """Show which rule each DICOM file would meet, and what would become of it."""
    from pipeline.model.card import read_card
    from worker.config import routing
    from worker.config.model_choice import choose_model
    from worker.intake.files.inputs import find_inputs

    settings, rows = settings_from(config), []
    for entry in find_inputs(paths):
        if entry.scan is None:
            rows.append([entry.path, None, None, None, None, "Not DICOM."])
            continue
        header = entry.scan.header
        rule = routing.route(settings, header, sender)
        choice = choose_model(settings, rule, header, is_whole_slide=entry.scan.is_whole_slide)
        card = read_card(choice.folder)
        refusal = choice.refusal(card)
        outcome = f"Quality only: {refusal}" if refusal else "Analyzed."
        if rule.true_mpp:
            outcome += f" The rule sets its pixel size to {rule.true_mpp:g} µm."
        if skipped := entry.scan.skip_reason or routing.skip_reason(rule):
            outcome = f"Skipped: {skipped}"
        destinations = ", ".join(settings.destination_names if rule.destinations is None else rule.destinations)
        rows.append([entry.path, rule.name, None if refusal else card.name, rule.priority, destinations, outcome])
    out.print(table(["file", "rule", "model", "priority", "destinations", "outcome"], rows))
