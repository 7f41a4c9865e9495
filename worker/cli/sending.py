"""Sends files to a DICOM node, wrapping those that are not DICOM."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pydicom.uid import UID

from dicom_io.header import is_dicom, read_header
from dicom_io.product import encode
from dicom_io.sender import Client, PeerError, RefusedError
from dicom_io.writer import Subject, wrap_still
from pipeline.errors import HistogateError, UnreadableError
from pipeline.image_files import SUFFIXES, open_image
from worker.cli.options import err, track
from worker.inputs import list_files

FILES_AT_ONCE = 50


def check_subject(subject: Subject) -> None:
    if not UID(subject.study_uid).is_valid:
        raise HistogateError("--study-uid must be digits and dots, at most 64 characters, without leading zeros.")
    for option, given, limit in (("--patient-id", subject.patient_id, 64), ("--accession", subject.accession, 16)):
        if len(given) > limit or "\\" in given or not given.isprintable():
            raise HistogateError(f"DICOM allows {option} at most {limit} characters, and no backslash.")


def send_paths(paths: list[Path], client: Client, mpp: float | None, subject: Subject) -> int:
    """Returns how many files did not arrive. The images that are wrapped share one study."""
    files = list(list_files(paths))
    ignored = {
        file
        for file in files
        if file not in paths and file.suffix.lower() not in {".dcm", *SUFFIXES} and not is_dicom(file)
    }
    files = [file for file in files if file not in ignored]
    failures = 0
    for file, error in track(_send_all(iter(files), client, mpp, subject), len(files), "Sending"):
        if error:
            err.print(f"{file}: {error}")
            failures += 1
    err.print(
        f"Sent {len(files) - failures} of {len(files)} files."
        + (f" Left out {len(ignored)} that are not images." if ignored else "")
    )
    return failures


def _send_all(
    files: Iterator[Path], client: Client, mpp: float | None, subject: Subject
) -> Iterator[tuple[Path, HistogateError | None]]:
    while batch := list(islice(files, FILES_AT_ONCE)):
        with tempfile.TemporaryDirectory() as folder:
            originals = {}
            for number, file in enumerate(batch):
                try:
                    originals[_as_dicom(file, Path(folder) / f"{number}.dcm", mpp, subject)] = file
                except HistogateError as error:
                    yield file, error
            outcomes = [(originals[path], error) for path, error in client.store_files(originals)]
        errors = [
            error for _, error in outcomes if isinstance(error, PeerError) and not isinstance(error, RefusedError)
        ]
        if errors and len(errors) == len(outcomes):
            raise errors[0]
        yield from outcomes


def _as_dicom(file: Path, wrapped: Path, mpp: float | None, subject: Subject) -> Path:
    if is_dicom(file):
        read_header(file)
        return file
    if file.suffix.lower() not in SUFFIXES:
        raise UnreadableError("The file is not DICOM, PNG, JPEG or TIFF.")
    wrapped.write_bytes(encode(wrap_still(open_image(file, mpp), subject)))
    return wrapped
