"""Archives as destinations, over DIMSE and over DICOMweb."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import Dataset
from sqlalchemy import select

from dicom_io.network.dimse.sender import Client
from dicom_io.network.errors import PeerError, RefusedError
from dicom_io.network.web.client import WebClient
from worker.context import Context
from worker.delivery.destination import Commitments, Outcome
from worker.storage.file_names import SLIDE
from worker.storage.instances import load_instances
from worker.storage.tables import output_files, results


@dataclass(frozen=True)
class Instances:
    """Images are streamed from the spool. An output is small enough for memory."""

    images: tuple[Path, ...] = ()
    output: Dataset | None = None


class _Archive:
    def render(self, context: Context, result_id: int, artifact: str) -> Instances:
        with context.database.read() as connection:
            if artifact != SLIDE:
                own = (output_files.c.result_id == result_id, output_files.c.name == artifact)
                content = connection.execute(select(output_files.c.content).where(*own)).scalar_one()
                output = pydicom.dcmread(io.BytesIO(content))
                # Only uncompressed pixels are taken by every archive.
                if output.file_meta.TransferSyntaxUID.is_compressed:
                    output.decompress(generate_instance_uid=False)
                return Instances(output=output)
            slide_id = connection.execute(select(results.c.slide_id).where(results.c.id == result_id)).scalar_one()
            # Labels stay behind: they may show a name, and no report cites them.
            paths = tuple(
                one.path for one in load_instances(connection, context.spool, slide_id) if not one.skip_reason
            )
        if not (paths and all(path.exists() for path in paths)):
            raise RefusedError("The slide's pixels are no longer in the spool.")
        return Instances(images=paths)


@dataclass(frozen=True)
class DimseDestination(_Archive):
    client: Client
    wants_commitment: bool

    def send(self, message: Instances, commitments: Commitments) -> Outcome:
        if errors := [error for _, error in self.client.store_files(message.images) if error]:
            raise errors[0]
        if message.output is None:
            return Outcome.DELIVERED
        self.client.store(message.output)
        if not self.wants_commitment:
            return Outcome.DELIVERED
        transaction_uid = pydicom.uid.generate_uid()
        commitments.expect(transaction_uid)
        self.client.request_commitment(transaction_uid, message.output, commitments.record)
        return Outcome.AWAITING_COMMITMENT

    def check(self) -> str:
        return _check(self.client.echo, f"Check that it knows us as {self.client.ae_title}.")


@dataclass(frozen=True)
class WebDestination(_Archive):
    client: WebClient

    def send(self, message: Instances, commitments: Commitments) -> Outcome:
        for path in message.images:
            self.client.store_file(path)
        if message.output is not None:
            self.client.store(message.output)
        return Outcome.DELIVERED

    def check(self) -> str:
        return _check(self.client.echo, "Check its address, and its token or other sign-in.")


def _check(echo: Callable[[], None], advice: str) -> str:
    try:
        echo()
    except PeerError as error:
        raise PeerError(f"{error} {advice}") from error
    return "It answers."
