"""pydicom inflates a deflated instance whole to read its header, and a megabyte may hold a gigabyte."""

import zlib
from typing import BinaryIO

from pipeline.errors import UnreadableError

MAX_INFLATED_MB = 64
MAX_INFLATED_BYTES = MAX_INFLATED_MB * 10**6
# Deflate expands by a factor of about a thousand at most.
CHUNK_BYTES = 4096


class TooInflatedError(UnreadableError):
    def __init__(self) -> None:
        super().__init__(
            f"The file is deflated, and holds more than {MAX_INFLATED_MB} MB. Save it in another transfer syntax."
        )


class InflationGuard:
    """Stands in for a file. pydicom reads all the rest of one only to inflate it, so the size is checked then."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.name = getattr(file, "name", None)

    def read(self, byte_count: int = -1) -> bytes:
        return self._file.read(byte_count) if byte_count >= 0 else self._read_deflated()

    def _read_deflated(self) -> bytes:
        inflater, chunks, inflated_bytes = zlib.decompressobj(-zlib.MAX_WBITS), [], 0
        while not inflater.eof and (chunk := self._file.read(CHUNK_BYTES)):
            chunks.append(chunk)
            inflated_bytes += len(inflater.decompress(chunk))
            if max(inflated_bytes, len(chunks) * CHUNK_BYTES) > MAX_INFLATED_BYTES:
                raise TooInflatedError
        return b"".join(chunks)
