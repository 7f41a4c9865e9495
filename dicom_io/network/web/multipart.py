"""Streams the parts of a DICOMweb message into files."""

from collections.abc import Callable

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from dicom_io.network.incoming import Incoming, Transfer
from pipeline.errors import UnreadableError


class ContentTypeError(UnreadableError):
    """The message is not multipart at all."""


class PartReceiver:
    """Calls `on_part` with each whole part. Whatever that leaves in place is removed."""

    def __init__(self, content_type: str, incoming: Incoming, on_part: Callable[[Transfer], None]) -> None:
        media_type, options = parse_options_header(content_type)
        if media_type.lower() != b"multipart/related" or b"boundary" not in options:
            raise ContentTypeError(
                'The content type must be multipart/related; type="application/dicom", with a boundary.'
            )
        self.incoming, self.on_part = incoming, on_part
        self._transfer: Transfer | None = None
        self._has_ended = False
        try:
            self._parser = MultipartParser(
                options[b"boundary"],
                {
                    "on_part_begin": self._begin,
                    "on_part_data": self._data,
                    "on_part_end": self._part_end,
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise UnreadableError("The multipart boundary is not valid. It may have up to 70 characters.") from error

    def write(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise UnreadableError("The multipart message is damaged.") from error

    def check_ended(self) -> None:
        if not self._has_ended:
            raise UnreadableError("The multipart message is cut short.")

    def close(self) -> None:
        if self._transfer:
            self._transfer.discard()

    def _begin(self) -> None:
        self._transfer = self.incoming.open()

    def _data(self, data: bytes, start: int, end: int) -> None:
        assert self._transfer
        self._transfer.write(memoryview(data)[start:end])

    def _part_end(self) -> None:
        assert self._transfer
        self.on_part(self._transfer)
        self.close()

    def _end(self) -> None:
        self._has_ended = True
