"""STOW-RS as a way in, with the listener's guarantees."""

import asyncio
from contextlib import closing
from dataclasses import dataclass, field

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydicom import Dataset
from starlette.requests import ClientDisconnect

from dicom_io.header import IMAGE_CLASSES, describe, read_header, text
from dicom_io.network.arrivals import DeflatedError, finish_instance
from dicom_io.network.dimse.listener import OUT_OF_RESOURCES, failure_status
from dicom_io.network.incoming import Transfer
from dicom_io.network.web.multipart import ContentTypeError, PartReceiver
from pipeline.errors import UnreadableError
from worker.intake.receive import Intake
from worker.web.access import OwnContext, Storer

router = APIRouter(prefix="/dicom-web", tags=["DICOMweb"])

CLASS_NOT_SUPPORTED, DOES_NOT_MATCH, SYNTAX_NOT_SUPPORTED = 0x0122, 0xA900, 0xC122
WRITE_BYTES = 2**20
# Each part costs a synced file, and a megabyte holds 100,000 empty ones.
MAX_UNREADABLE_PARTS = 100


@dataclass
class _Receipt:
    intake: Intake
    sender: str
    study_uid: str | None
    stored: list[Dataset] = field(default_factory=list)
    failed: list[Dataset] = field(default_factory=list)
    unreadable_count: int = 0

    def take(self, part: Transfer) -> None:
        entry, status = Dataset(), None
        try:
            header = read_header(finish_instance(part))
            instance = describe(header, part.path)
            entry.ReferencedSOPClassUID, entry.ReferencedSOPInstanceUID = (
                instance.sop_class_uid,
                instance.sop_instance_uid,
            )
            if instance.sop_class_uid not in IMAGE_CLASSES:
                status = CLASS_NOT_SUPPORTED
            elif self.study_uid not in (None, text(header, "StudyInstanceUID")):
                status = DOES_NOT_MATCH
            else:
                self.intake.store(part.path, self.sender)
        except DeflatedError as error:
            entry.ReferencedSOPClassUID, entry.ReferencedSOPInstanceUID = error.sop_class_uid, error.sop_instance_uid
            status = SYNTAX_NOT_SUPPORTED
        except Exception as error:
            status = failure_status(error, self.sender)[0]
        self.unreadable_count += not entry.get("ReferencedSOPInstanceUID") and status != OUT_OF_RESOURCES
        if self.unreadable_count > MAX_UNREADABLE_PARTS:
            raise UnreadableError(f"More than {MAX_UNREADABLE_PARTS} parts of the message are not DICOM.")
        if status:
            entry.FailureReason = status
        (self.failed if status else self.stored).append(entry)

    def answer(self) -> Response:
        body = Dataset()
        body.ReferencedSOPSequence = self.stored
        status_code = 200
        if self.failed:
            body.FailedSOPSequence = self.failed
            is_our_fault = any(entry.FailureReason == OUT_OF_RESOURCES for entry in self.failed)
            status_code = 202 if self.stored else 503 if is_our_fault else 409
        return JSONResponse(body.to_json_dict(), status_code, media_type="application/dicom+json")


@router.post("/studies")
@router.post("/studies/{study_uid}")
async def store_instances(request: Request, context: OwnContext, user: Storer) -> Response:
    """Takes `multipart/related; type="application/dicom"`. Stored means synced and committed."""
    receipt = _Receipt(Intake(context), user.name, request.path_params.get("study_uid"))
    try:
        receiver = PartReceiver(request.headers.get("content-type", ""), context.spool.incoming, receipt.take)
    except UnreadableError as error:
        raise HTTPException(415 if isinstance(error, ContentTypeError) else 400, str(error)) from error
    with closing(receiver):
        try:
            stream, pending = request.stream(), bytearray()
            while chunk := await asyncio.wait_for(anext(stream, b""), context.settings.network_timeout_s):
                pending += chunk
                if len(pending) >= WRITE_BYTES:
                    await run_in_threadpool(receiver.write, bytes(pending))
                    pending.clear()
            await run_in_threadpool(receiver.write, bytes(pending))
            receiver.check_ended()
        except (UnreadableError, TimeoutError, ClientDisconnect) as error:
            raise HTTPException(400, str(error) or "The request stalled or was broken off.") from error
    if not (receipt.stored or receipt.failed):
        raise HTTPException(400, "The message has no parts.")
    return receipt.answer()
