"""The folder that holds received instances and kept features, under random names that say nothing about them."""

import hashlib
import os
import shutil
import struct
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dicom_io.network.incoming import Incoming
from worker.config.settings import Settings
from worker.storage.database import SQLITE_FILE

CHUNK_BYTES = 2**20
META_LENGTH_AT = 140
FEATURES, FEATURES_SUFFIX = "features", ".features"
OWN_ENTRIES = ("spool", "broker", SQLITE_FILE)

# Backfill stops well before the live feed would be refused.
DISK_HEADROOM = 5


def private_folder(path: Path) -> Path:
    path.mkdir(0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        path.chmod(0o700)
    return path


def data_folder(settings: Settings) -> Path:
    """A folder that others use too, such as /srv, keeps its permissions. What we put into it is private anyway."""
    path = settings.data_dir
    is_shared = path.is_dir() and not all(entry.name.startswith(OWN_ENTRIES) for entry in path.iterdir())
    return path if is_shared else private_folder(path)


def relative_path(file_name: str) -> Path:
    """Features outlive the images, so they lie apart from them."""
    return Path(FEATURES if file_name.endswith(FEATURES_SUFFIX) else "", file_name[:2], file_name)


class Spool:
    def __init__(self, settings: Settings) -> None:
        self.folder = private_folder(data_folder(settings) / "spool")
        self.incoming = Incoming(private_folder(self.folder / "incoming"), int(settings.min_free_gb * 1e9))
        # Holds a folder for each file that is being taken from a watched folder.
        self.converting = private_folder(self.folder / "converting")

    def path(self, file_name: str) -> Path:
        return self.folder / relative_path(file_name)

    def keep(self, synced: Path) -> Path:
        target = self._prepared_path(synced.name)
        synced.rename(target)
        sync_to_disk(target.parent)
        return target

    def new_feature_file(self, scan_id: int) -> Path:
        """The name ends in the scan's id, so that an erasure finds a file that a crash left without a row."""
        return self._prepared_path(f"{uuid.uuid4().hex}-{scan_id}{FEATURES_SUFFIX}")

    def feature_files(self) -> dict[str, int]:
        """Each name with its scan's id."""
        paths = self.folder.glob(f"{FEATURES}/??/*{FEATURES_SUFFIX}")
        return {path.name: int(owner) for path in paths if (owner := path.stem.rpartition("-")[2]).isdecimal()}

    def _prepared_path(self, file_name: str) -> Path:
        path = self.path(file_name)
        for folder in (path.parent.parent, path.parent):
            if not folder.exists():
                sync_to_disk(private_folder(folder).parent)
        return path

    def remove(self, file_names: Iterable[str | None]) -> None:
        for file_name in filter(None, file_names):
            self.path(file_name).unlink(missing_ok=True)

    def remove_abandoned_conversions(self, after_s: float) -> None:
        for workspace in self.converting.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - workspace.stat().st_mtime > after_s:
                    shutil.rmtree(workspace)


def dataset_bytes(path: Path) -> int:
    return path.stat().st_size - _dataset_start(path)


def dataset_sha256(path: Path, first_bytes: int | None = None) -> str:
    """Leaves out the file meta group, which differs with the way an instance came."""
    digest, left = hashlib.sha256(), dataset_bytes(path) if first_bytes is None else first_bytes
    with path.open("rb") as file:
        file.seek(_dataset_start(path))
        while chunk := file.read(min(CHUNK_BYTES, left)):
            digest.update(chunk)
            left -= len(chunk)
    return digest.hexdigest()


def _dataset_start(path: Path) -> int:
    with path.open("rb") as file:
        start = file.read(META_LENGTH_AT + 4)
    if start[132:138] != b"\x02\x00\x00\x00UL":
        return 132
    return int(META_LENGTH_AT + 4 + struct.unpack_from("<I", start, META_LENGTH_AT)[0])


def sync_to_disk(path: Path) -> None:
    """A file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
