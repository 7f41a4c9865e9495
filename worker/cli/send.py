"""The `send` command."""

from typing import Annotated

import typer

from pipeline.errors import HistogateError
from worker.cli.images import Paths
from worker.cli.options import Config, Mpp, settings_from

app = typer.Typer()


@app.command()
def send(
    paths: Paths,
    to: Annotated[str, typer.Option(help="The receiver.", metavar="AET@HOST:PORT")],
    mpp: Mpp = None,
    tissue: Annotated[str, typer.Option(help="The organ, where the file does not say.", metavar="NAME")] = "",
    stain: Annotated[str, typer.Option(help="The stain, where the file does not say.", metavar="NAME")] = "",
    barcode: Annotated[
        str,
        typer.Option(help="Of the glass slide, where the file does not say. Converted files default to their name."),
    ] = "",
    patient_id: Annotated[str, typer.Option(help="For the converted files, which then share one study.")] = "",
    accession: Annotated[str, typer.Option(help="For the converted files, which then share one study.")] = "",
    study_uid: Annotated[str, typer.Option(help="The study that the converted files join.")] = "",
    tls: Annotated[bool, typer.Option("--tls", help="Use the certificate in [dicom_tls].")] = False,
    config: Config = None,
) -> None:
    """Send DICOM files. Scanners' slide files and PNG, JPEG and TIFF images are converted to DICOM first."""
    from dicom_io.network.dimse.sender import Client
    from dicom_io.writing.images import Subject
    from worker.cli.sending import check_subject, send_paths
    from worker.delivery.clients import client_for, named_destination

    settings = settings_from(config)
    client = client_for(settings, named_destination(settings, to, tls=tls))
    if not isinstance(client, Client):
        raise HistogateError("--to must be AET@HOST:PORT.")
    subject = Subject(
        patient_id=patient_id.strip(),
        accession=accession.strip(),
        container_id=barcode.strip(),
        study_uid=study_uid.strip(),
        tissue=tissue.strip(),
        stain=stain.strip(),
    )
    check_subject(subject)
    if send_paths(paths, client, mpp, subject):
        raise typer.Exit(1)
