"""STOW-RS: a request of any size, streamed, and what its answer means."""

import json
import uuid
from collections.abc import Callable, Iterator
from typing import BinaryIO

import requests
from pydicom import Dataset

from dicom_io.header import count, text, values
from dicom_io.network.dimse.sender import DUPLICATE_INSTANCE, check_status
from dicom_io.network.errors import PeerError, RefusedError

SERVER = "The DICOMweb server"
CHUNK_BYTES = 2**16
MAX_ANSWER_BYTES = 2**22
# These say that this object is unwelcome. A wrong token or URL is mended by an operator, so it is waited out.
REFUSING_HTTP_STATUSES = {400, 409, 413, 415}
# The second is Azure's. A retry meets it when the answer to the first try was lost.
ALREADY_STORED = (DUPLICATE_INSTANCE, 45070)
CANNOT_UNDERSTAND = 0xC000


class Upload:
    """A body that states its length, because not every server takes a chunked request."""

    def __init__(self, file: BinaryIO, on_progress: Callable[[], None]) -> None:
        boundary = uuid.uuid4().hex
        self.content_type = f'multipart/related; type="application/dicom"; boundary={boundary}'
        self._start = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        self._end = f"\r\n--{boundary}--\r\n".encode()
        self._file, self._size_bytes, self._on_progress = file, file.seek(0, 2), on_progress

    def __len__(self) -> int:
        return len(self._start) + self._size_bytes + len(self._end)

    def __iter__(self) -> Iterator[bytes]:
        yield self._start
        self._file.seek(0)
        while chunk := self._file.read(CHUNK_BYTES):
            yield chunk
            self._on_progress()
        yield self._end


def check_http_status(reply: requests.Response, *accepted: int) -> None:
    if reply.status_code not in accepted:
        kind = RefusedError if reply.status_code in REFUSING_HTTP_STATUSES else PeerError
        raise kind(f"{SERVER} answered with HTTP {reply.status_code}.")


def check_stored(reply: requests.Response, sop_instance_uid: str) -> None:
    """The body decides: a full archive may answer 200, and 409 may mean "try later" or "already stored"."""
    answer = _read_answer(reply)
    for failure in values(answer, "FailedSOPSequence"):
        reason = count(failure, "FailureReason", CANNOT_UNDERSTAND)
        if reason in ALREADY_STORED and text(failure, "ReferencedSOPInstanceUID") == sop_instance_uid:
            return
        check_status(reason, SERVER)
        # DIMSE would call this code a warning. Azure's 45071 says that another process is storing the object.
        raise PeerError(f"{SERVER} has not stored the object yet (status {reason:04X}).")
    check_http_status(reply, 200, 202)
    stored = {text(entry, "ReferencedSOPInstanceUID") for entry in values(answer, "ReferencedSOPSequence")}
    if sop_instance_uid not in stored:
        raise PeerError(f"{SERVER} did not confirm that it stored the object. Its disk may be full.")


def _read_answer(reply: requests.Response) -> Dataset:
    """Empty if the body is not DICOM JSON, or the HTTP status says all."""
    if reply.status_code not in (200, 202, *REFUSING_HTTP_STATUSES):
        return Dataset()
    content = bytearray()
    for chunk in reply.iter_content(CHUNK_BYTES):
        content += chunk
        if len(content) > MAX_ANSWER_BYTES:
            return Dataset()
    try:
        body = json.loads(content)
        # The standard's JSON model is an array of datasets, and some servers keep to that here too.
        return Dataset.from_json(body[0] if isinstance(body, list) else body)
    except (ValueError, TypeError, AttributeError, LookupError):
        return Dataset()
