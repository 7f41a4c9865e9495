"""Files that are still being received."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import HistogateError

SPACE_CHECK_BYTES = 16 * 2**20


class NoSpaceError(HistogateError):
    """The disk is too full to take more."""


@dataclass(frozen=True)
class Incoming:
    """A folder on the spool's own file system, so that a finished file moves there by a rename."""

    folder: Path
    reserve_bytes: int

    def has_space(self) -> bool:
        return shutil.disk_usage(self.folder).free > self.reserve_bytes

    def open(self) -> "Transfer":
        return Transfer(self)

    def running(self, stalled_after_s: float) -> Iterator[Path]:
        """The files of transfers in progress. Removes those that dead processes left."""
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > stalled_after_s:
                    path.unlink()
                else:
                    yield path


class Transfer:
    """Once space runs out it drops what it has and swallows the rest, so the sender can be told why."""

    def __init__(self, incoming: Incoming) -> None:
        self.incoming = incoming
        self.path = incoming.folder / f"{uuid.uuid4().hex}.dcm"
        self._unchecked_bytes = SPACE_CHECK_BYTES
        self._file = None
        with suppress(OSError):
            self._file = os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")

    def write(self, data: bytes | memoryview) -> int:
        if file := self._file:
            try:
                if self._unchecked_bytes >= SPACE_CHECK_BYTES:
                    self._unchecked_bytes = 0
                    if not self.incoming.has_space():
                        raise OSError
                    _start_writeback(file.fileno())
                self._unchecked_bytes += file.write(data)
            except (OSError, ValueError):
                self.discard()
        return len(data)

    def finish(self) -> Path:
        """Returns the file, synced to disk."""
        try:
            if self._file is None:
                raise OSError
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            raise NoSpaceError("The spool's disk is nearly full, or cannot be written.") from error
        return self.path

    def discard(self) -> None:
        """Harmless once the file has been moved away."""
        file, self._file = self._file, None
        self.path.unlink(missing_ok=True)
        if file:
            with suppress(OSError):
                file.close()


def _start_writeback(descriptor: int) -> None:
    """Lets the disk work while the rest arrives, so that the final sync is short."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
