"""A running service's results, through its HTTP API."""

from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from dicom_io.network.deadline import Deadline
from dicom_io.network.errors import PeerError
from dicom_io.network.web.http import Http
from histogate._arguments import PathLike, as_path
from pipeline.errors import HistogateError
from worker.results.filters import parse_filters
from worker.results.record import Page, ServiceRecord

PAGE_SIZE = 500

Answer = TypeVar("Answer")


class Client:
    """Reads the results of a running service. Each request is recorded there under the token's name.

    Args:
        url: The console's address, such as `http://127.0.0.1:8080`.
        token: From `histogate token issue`. The role `viewer` is enough.
        authority: A certificate authority's file, to trust besides the public ones.
        timeout_s: The longest that one request may take.
    """

    def __init__(self, url: str, token: str, *, authority: PathLike | None = None, timeout_s: float = 60) -> None:
        if not url.strip().startswith(("http://", "https://")):
            raise HistogateError("The service's address must start with http:// or https://.")
        self._api = f"{url.strip().rstrip('/').removesuffix('/api')}/api"
        self._headers = {"Authorization": f"Bearer {token.strip()}"}
        self._http = Http("The service", timeout_s, as_path(authority) if authority else None)

    def results(self, **filters: Any) -> Iterator[ServiceRecord]:
        """Yields every record that matches. Each page is fetched when it is reached, so stopping early is cheap.

        Args:
            **filters: Those of the API, such as `verdict="malignant"`, `since=date(2026, 1, 31)` or `order="newest"`.

        Raises:
            HistogateError: A filter makes no sense, or the service cannot be reached or refuses the token.
        """
        return self._pages(parse_filters(**filters).model_dump(mode="json", exclude_unset=True))

    def result(self, scan_id: int) -> ServiceRecord:
        """Returns the record with this `id`.

        Raises:
            HistogateError: There is none, or the service cannot be reached or refuses the token.
        """
        return self._get(f"results/{int(scan_id)}", ServiceRecord, {})

    def _pages(self, query: dict[str, Any]) -> Iterator[ServiceRecord]:
        cursor: str | None = ""
        while cursor is not None:
            page = self._get("results", Page, query | {"limit": PAGE_SIZE, "cursor": cursor})
            yield from page.results
            cursor = page.next_cursor

    def _get(self, path: str, kind: type[Answer], query: dict[str, Any]) -> Answer:
        deadline = Deadline(self._http.timeout_s)
        with self._http.request("GET", f"{self._api}/{path}", deadline, params=query, headers=self._headers) as reply:
            if reply.status_code != HTTPStatus.OK:
                detail = reply.text if reply.headers.get("content-type", "").startswith("text/plain") else ""
                with suppress(ValueError, KeyError, TypeError):
                    detail = reply.json()["detail"]
                raise PeerError(f"The service answered with HTTP {reply.status_code}. {detail}".strip())
            content = reply.content
        try:
            return TypeAdapter(kind).validate_json(content)
        except ValidationError:
            # Its message would quote the answer, which may hold patient data.
            raise PeerError("The answer is not a Histogate result. Check the service's address and release.") from None
