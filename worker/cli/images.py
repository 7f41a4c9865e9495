"""Commands that take image files."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.errors import HistogateError, NotAnalyzableError, UnreadableError
from worker.cli.options import AsJson, Config, Device, ModelDir, Mpp, err, out, settings_from, table

if TYPE_CHECKING:
    from pipeline.analysis import Model
    from worker.inputs import Input

app = typer.Typer()

Paths = Annotated[list[Path], typer.Argument(help="Files or folders: DICOM, PNG, JPEG or TIFF.")]


@app.command()
def send(
    paths: Paths,
    to: Annotated[str, typer.Option(help="The receiver.", metavar="AET@HOST:PORT")],
    mpp: Mpp = None,
    patient_id: Annotated[str, typer.Option(help="For the images that are wrapped.")] = "",
    accession: Annotated[str, typer.Option(help="For the images that are wrapped.")] = "",
    study_uid: Annotated[str | None, typer.Option(help="For the images that are wrapped; else one new study.")] = None,
    tls: Annotated[bool, typer.Option("--tls", help="Use the certificate in [dicom_tls].")] = False,
    config: Config = None,
) -> None:
    """Send DICOM files. PNG, JPEG and TIFF images are wrapped as DICOM first."""
    from pydicom.uid import generate_uid

    from dicom_io.sender import Client
    from dicom_io.writer import Subject
    from worker.cli.sending import check_subject, send_paths
    from worker.clients import client_for, named_destination

    settings = settings_from(config)
    client = client_for(settings, named_destination(settings, to, tls=tls))
    if not isinstance(client, Client):
        raise HistogateError("--to must be AET@HOST:PORT.")
    subject = Subject(patient_id=patient_id, accession=accession, study_uid=study_uid or generate_uid())
    check_subject(subject)
    if send_paths(paths, client, mpp, subject):
        raise typer.Exit(1)


@app.command()
def analyze(
    paths: Paths,
    model: ModelDir = None,
    mpp: Mpp = None,
    as_json: AsJson = False,
    out_dir: Annotated[
        Path | None, typer.Option("--out", help="Gets a folder of pictures and reports per slide.", metavar="DIR")
    ] = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Analyze files and folders without the service. Exits with 1 if any of them failed."""
    from pipeline.analysis import Model, thread_pool
    from pipeline.fields import in_order
    from worker.formats import json_line
    from worker.inputs import find_inputs
    from worker.models import runtime_of

    settings = settings_from(config, model=model, device=device)
    inputs, loaded = find_inputs(paths), Model(settings.model, runtime_of(settings))
    if out_dir:
        out_dir.mkdir(parents=True, exist_ok=True)
    jobs = list(zip(inputs, _folders(inputs, out_dir), strict=True))
    # A still image is one field, which keeps only one thread busy.
    side_by_side = 1 if any(entry.scan and entry.scan.is_whole_slide for entry in inputs) else loaded.threads
    records = []
    with thread_pool(side_by_side) as pool:
        for record in in_order(pool, lambda job: _analyze_one(job[0], job[1], loaded, mpp), jobs, side_by_side):
            records.append(record)
            if as_json:
                sys.stdout.write(json_line(record))
                sys.stdout.flush()
    if not as_json:
        columns = ["source", "status", "verdict", "malignancy", "anomalous", "tissue_mm2", "reason"]
        out.print(
            table(
                columns,
                (
                    [(r | {"malignancy": r["malignancy"] if r["familiar"] else None})[c] for c in columns]
                    for r in records
                ),
            )
        )
    if any(record["status"] == "failed" for record in records):
        raise typer.Exit(1)


@app.command()
def route(
    paths: Paths, sender: Annotated[str, typer.Option(help="The AE title to assume.")] = "", config: Config = None
) -> None:
    """Show which rule each DICOM file would meet, and what would become of it."""
    from pipeline.card import read_card
    from worker import routing
    from worker.inputs import find_inputs

    settings, rows = settings_from(config), []
    for entry in find_inputs(paths):
        if entry.scan is None:
            rows.append([entry.path, None, None, None, None, "Not DICOM."])
            continue
        header = entry.scan.header
        rule = routing.route(settings, header, sender)
        card = read_card(rule.model)
        skipped = entry.scan.skip_reason or routing.skip_reason(rule, header, card, settings.model)
        destinations = ", ".join(settings.destination_names if rule.destinations is None else rule.destinations)
        rows.append(
            [
                entry.path,
                rule.name,
                card.name,
                rule.priority,
                destinations,
                f"Skipped: {skipped}" if skipped else "Analyzed.",
            ]
        )
    out.print(table(["file", "rule", "model", "priority", "destinations", "outcome"], rows))


def _folders(inputs: "list[Input]", out_dir: Path | None) -> list[Path | None]:
    stems = [entry.path.stem[:100] for entry in inputs]
    counts = Counter(stems)
    return [
        out_dir and out_dir / (stem if counts[stem] == 1 else f"{stem}-{number}")
        for number, stem in enumerate(stems, 1)
    ]


def _analyze_one(entry: "Input", folder: Path | None, model: "Model", mpp: float | None) -> dict[str, Any]:
    from rich.progress import Progress

    from pipeline.analysis import analyze
    from worker.outputs import FILE_NAMES, RESULT_FIELDS, build_outputs, region_fields, result_fields

    record: dict[str, Any] = {
        "source": str(entry.path),
        "status": "analyzed",
        **dict.fromkeys(RESULT_FIELDS),
        "regions": [],
    }
    try:
        slide = entry.open(mpp)
        with Progress(console=err, transient=True, disable=not (err.is_terminal and slide.is_whole_slide)) as bar:
            task = bar.add_task("Analyzing", total=1)
            findings = analyze(slide, model, lambda share: bar.update(task, completed=share))
    except (NotAnalyzableError, UnreadableError) as error:
        return record | {
            "status": "skipped" if isinstance(error, NotAnalyzableError) else "failed",
            "reason": str(error),
        }
    if folder:
        outputs = build_outputs(findings, entry.scan)
        folder.mkdir(exist_ok=True)
        for name in FILE_NAMES:
            # A file from an earlier run would pass for part of this one.
            (folder / name).unlink(missing_ok=True)
        for name, content in outputs.files.items():
            (folder / name).write_bytes(content)
        if outputs.undeliverable:
            err.print(f"{entry.path}: {outputs.undeliverable}")
    return record | result_fields(findings) | {"regions": region_fields(findings, entry.scan)}
