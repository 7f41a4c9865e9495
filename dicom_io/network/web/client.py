"""DICOMweb as a client: storing reports and images, and finding and fetching studies."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlencode

import requests
from pydicom import Dataset

from dicom_io.header import read_header, text
from dicom_io.network.deadline import Deadline
from dicom_io.network.web.http import Http
from dicom_io.network.web.sign_in import SignIn
from dicom_io.network.web.upload import SERVER, Upload, check_http_status, check_stored
from dicom_io.product import encode


@dataclass(frozen=True)
class WebClient:
    url: str = field(repr=False)
    sign_in: SignIn | None = None
    timeout_s: float = 300
    authority: Path | None = None

    def echo(self) -> None:
        self.search("studies", {"limit": 1})

    def search(self, path: str, parameters: dict[str, str | int]) -> list[Dataset]:
        # Orthanc does not understand an escaped wildcard.
        with self._request("GET", f"{path}?{urlencode(parameters, safe='*,')}") as reply:
            check_http_status(reply, 200, 204, 206)
            return [Dataset.from_json(match) for match in reply.json()] if reply.content else []

    @contextmanager
    def retrieve(self, path: str) -> Iterator[requests.Response]:
        """A series may take any time, so only silence is limited."""
        accept = 'multipart/related; type="application/dicom"; transfer-syntax=*'
        with self._request("GET", path, accept=accept, has_deadline=False) as reply:
            check_http_status(reply, 200, 206)
            yield reply

    def store(self, dataset: Dataset) -> None:
        self._store(io.BytesIO(encode(dataset)), dataset.SOPInstanceUID)

    def store_file(self, path: Path) -> None:
        with path.open("rb") as file:
            self._store(file, text(read_header(path), "SOPInstanceUID"))

    def _store(self, file: BinaryIO, sop_instance_uid: str) -> None:
        with self._request("POST", "studies", file) as reply:
            check_stored(reply, sop_instance_uid)

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        file: BinaryIO | None = None,
        *,
        accept: str = "application/dicom+json",
        has_deadline: bool = True,
    ) -> Iterator[requests.Response]:
        http = Http(SERVER, self.timeout_s, self.authority)
        for is_last_try in (False, True):
            deadline = Deadline(self.timeout_s)
            body = file and Upload(file, deadline.renew)
            options = {
                "data": body,
                "headers": {"Accept": accept} | ({"Content-Type": body.content_type} if body else {}),
                # Without it, requests takes a password from the address.
                "auth": self.sign_in and partial(_signed, self.sign_in.authorization()),
            }
            with http.request(method, f"{self.url}/{path}", deadline if has_deadline else None, **options) as reply:
                # A token may be withdrawn before its time.
                is_rejected = reply.status_code == HTTPStatus.UNAUTHORIZED
                if is_rejected and self.sign_in and self.sign_in.forget() and not is_last_try:
                    continue
                yield reply
                return


def _signed(authorization: str, request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.headers["Authorization"] = authorization
    return request
