"""A scan's features in a file of the spool: a ZIP of packed measurements, each of some of its fields."""

import zipfile
from pathlib import Path

from pipeline.errors import UnreadableError
from pipeline.features.examination import Measurements
from pipeline.features.fields import Field
from pipeline.features.stored import pack_measurements, unpack_measurements
from pipeline.findings import Flaws
from worker.storage.spool import sync_to_disk

# No more features than this wait in memory, however large the slide and however wide the encoder.
PART_BYTES = 16 * 2**20


class FeatureWriter:
    """Nothing reads the file until a row names it, so it is written in place."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self.key = path, key
        self._fields: list[Field] = []
        self._waiting_bytes = 0

    def add(self, field: Field) -> None:
        self._fields.append(field)
        self._waiting_bytes += field.features.nbytes
        if self._waiting_bytes >= PART_BYTES:
            self._write_part(Flaws())

    def finish(self, flaws: Flaws) -> None:
        self._write_part(flaws)
        sync_to_disk(self.path)
        sync_to_disk(self.path.parent)

    def _write_part(self, flaws: Flaws) -> None:
        packed = pack_measurements(Measurements(self._fields, flaws), self.key)
        self._fields, self._waiting_bytes = [], 0
        self.path.touch(0o600)
        with zipfile.ZipFile(self.path, "a") as archive:
            archive.writestr(str(len(archive.filelist)), packed)


def read_features(path: Path, key: str) -> Measurements:
    try:
        with zipfile.ZipFile(path) as archive:
            # The parts are ZIP files too, so a file that is cut short may still open, as one of them.
            if archive.namelist()[:1] != ["0"]:
                raise zipfile.BadZipFile
            parts = [unpack_measurements(archive.read(name), key) for name in archive.namelist()]
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        raise UnreadableError("The file of its features is missing or damaged.") from error
    return Measurements([field for part in parts for field in part.fields], parts[-1].flaws)
