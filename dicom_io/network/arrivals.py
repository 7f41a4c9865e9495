"""A first, cautious look into files that come from the network."""

from contextlib import suppress
from pathlib import Path

from pydicom import uid
from pydicom.filereader import read_file_meta_info

from dicom_io.header import read_header, text
from dicom_io.network.incoming import Incoming, Transfer
from pipeline.errors import UnreadableError


class DeflatedError(UnreadableError):
    """Reading a deflated header inflates the whole instance in memory, and a megabyte may hold a gigabyte."""

    def __init__(self, sop_class_uid: str, sop_instance_uid: str) -> None:
        super().__init__("The deflated transfer syntax is not supported.")
        self.sop_class_uid, self.sop_instance_uid = sop_class_uid, sop_instance_uid


def finish_instance(transfer: Transfer) -> Path:
    """Returns the file, synced to disk, if its header is safe to read."""
    _refuse_deflated(path := transfer.finish())
    return path


def running_series(incoming: Incoming, timeout_s: float) -> set[str]:
    """The Series Instance UIDs of transfers in progress."""
    series_uids = set()
    for path in incoming.running(stalled_after_s=timeout_s + 5):
        with suppress(OSError, UnreadableError):
            _refuse_deflated(path)
            series_uids.add(text(read_header(path), "SeriesInstanceUID"))
    return series_uids


def _refuse_deflated(path: Path) -> None:
    try:
        meta = read_file_meta_info(path)
    except Exception as error:  # pydicom raises a dozen unrelated types on damaged input.
        raise UnreadableError("The file is not DICOM, or its header is damaged or cut short.") from error
    if text(meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        raise DeflatedError(text(meta, "MediaStorageSOPClassUID"), text(meta, "MediaStorageSOPInstanceUID"))
