"""Commands that run the service."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worker.cli.options import Config, DataDir, Device, ModelDir, Mpp, Tissue, announce_console, err, settings_from

if TYPE_CHECKING:
    pass

app = typer.Typer()

DicomPort = Annotated[int | None, typer.Option(help="The listener's port; 11112 by default.", metavar="N")]
HttpPort = Annotated[int | None, typer.Option(help="The console's port; 8080 by default.", metavar="N")]
SendTo = Annotated[
    list[str] | None, typer.Option(help="An archive for the reports. May be repeated.", metavar="AET@HOST:PORT")
]
Watch = Annotated[
    list[Path] | None, typer.Option(help="A scanner's folder to take slides from. May be repeated.", metavar="DIR")
]
Pattern = Annotated[
    str | None, typer.Option(help="What the files' names hold, such as {patient_id}_{accession}_{barcode}.")
]


@app.command()
def demo(
    paths: Annotated[list[Path] | None, typer.Argument(help="Your own images; else synthetic slides.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Exit after showing the results.")] = False,
    model: ModelDir = None,
    mpp: Mpp = None,
    tissue: Tissue = None,
) -> None:
    """Run the real service with a small local archive, feed it slides, and show the results."""
    from worker.cli.demo import run_demo

    run_demo(paths or [], model, mpp, tissue, once=once)


@app.command()
def serve(
    config: Config = None,
    data_dir: DataDir = None,
    dicom_port: DicomPort = None,
    http_port: HttpPort = None,
    send_to: SendTo = None,
    model: ModelDir = None,
    device: Device = None,
    tissue: Tissue = None,
    watch: Watch = None,
    pattern: Pattern = None,
) -> None:
    """Run the listener, the workers and the console on this machine."""
    _run(
        ["listener", "folders", "workers", "console"],
        config,
        data_dir=data_dir,
        dicom_port=dicom_port,
        http_port=http_port,
        send_to=send_to,
        model=model,
        device=device,
        tissue=tissue,
        watch=watch,
        pattern=pattern,
    )


@app.command()
def listen(
    config: Config = None,
    data_dir: DataDir = None,
    dicom_port: DicomPort = None,
    watch: Watch = None,
    pattern: Pattern = None,
) -> None:
    """Run only the DICOM listener, and watch the folders."""
    _run(["listener", "folders"], config, data_dir=data_dir, dicom_port=dicom_port, watch=watch, pattern=pattern)


@app.command()
def work(
    config: Config = None,
    data_dir: DataDir = None,
    send_to: SendTo = None,
    model: ModelDir = None,
    device: Device = None,
    tissue: Tissue = None,
) -> None:
    """Run one analysis worker, and a delivery worker for each destination."""
    _run(["workers"], config, data_dir=data_dir, send_to=send_to, model=model, device=device, tissue=tissue)


@app.command()
def console(config: Config = None, data_dir: DataDir = None, http_port: HttpPort = None) -> None:
    """Run only the console, the API and DICOMweb."""
    _run(["console"], config, data_dir=data_dir, http_port=http_port)


def _run(wanted: list[str], config: Path | None, **options: Any) -> None:
    from worker.context import Context
    from worker.delivery.verdict_filters import filter_warnings
    from worker.processes.supervisor import folder_components, run_until_stopped, worker_components

    context = Context.create(settings_from(config, **options))
    groups = {"workers": worker_components(context), "folders": folder_components(context)}
    names = [name for component in wanted for name in groups.get(component, [component])]

    def on_ready() -> None:
        if "workers" in wanted and not context.settings.archives:
            err.print("No archive is set, so reports are only stored. Add one with --send-to.")
        for warning in filter_warnings(context.settings) if "workers" in wanted else ():
            err.print(f"Warning: {warning}")
        for folder in context.settings.watched_folders if "folders" in wanted else ():
            if "{patient_id" not in (folder.pattern or ""):
                err.print(f"No pattern gives a patient ID in {folder.name}, so its reports wait for a reviewer.")
        if "console" in wanted:
            announce_console(context)
        err.print(f"Ready, with data in {context.settings.data_dir}. Ctrl-C stops it.")

    run_until_stopped(context, names, on_ready)
