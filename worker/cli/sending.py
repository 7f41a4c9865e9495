"""Sends files to a DICOM node, converting those that are not DICOM."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from pydicom.uid import UID, generate_uid

from dicom_io.header import describe, is_dicom, read_whole_header
from dicom_io.network.dimse.sender import Client
from dicom_io.network.errors import PeerError, RefusedError
from dicom_io.reading.frames import Frames
from dicom_io.writing.amend import amend
from dicom_io.writing.images import Subject
from pipeline.errors import HistogateError, UnreadableError
from pipeline.slides.files import label_images, refuse_unfinished
from pipeline.slides.reasons import CUT_SHORT
from worker.cli.options import err, track
from worker.intake.files.conversion import to_dicom
from worker.intake.files.input_names import distinct_names
from worker.intake.files.inputs import NOT_AN_IMAGE, is_image_file, list_files

# Small files share an association. The limit in bytes keeps the temporary folder to about one slide.
FILES_AT_ONCE = 50
BYTES_AT_ONCE = 256 * 2**20

Outcome = tuple[Path, HistogateError | None]


def check_subject(subject: Subject) -> None:
    if subject.study_uid and not UID(subject.study_uid).is_valid:
        raise HistogateError("--study-uid must be digits and dots, at most 64 characters, without leading zeros.")
    for option, given, limit in (
        ("--patient-id", subject.patient_id, 64),
        ("--accession", subject.accession, 16),
        ("--barcode", subject.container_id, 64),
        ("--tissue", subject.tissue, 64),
        ("--stain", subject.stain, 64),
    ):
        if len(given) > limit or "\\" in given or not given.isprintable():
            raise HistogateError(f"DICOM allows {option} at most {limit} characters, and no backslash.")


def send_paths(paths: list[Path], client: Client, mpp: float | None, subject: Subject) -> int:
    """Returns how many files did not arrive. `subject` holds what the user gave, and is otherwise empty."""
    found = list_files(paths)
    images, labels = [file for file in found if file in paths or _may_be_an_image(file)], label_images(found)
    files = [file for file in images if file not in labels]
    if not subject.study_uid and (subject.patient_id or subject.accession):
        subject = replace(subject, study_uid=generate_uid())
    preparer = _Preparer(subject, mpp, dict(zip(files, distinct_names(files), strict=True)))
    failures = 0
    for file, error in track(_send_all(iter(files), client, preparer), len(files), "Sending"):
        if error:
            err.print(f"{file}: {error}")
            failures += 1
    for remark in sorted(preparer.remarks):
        err.print(remark)
    left_out = f" Left out {len(found) - len(images)} that are not images." if len(found) > len(images) else ""
    left_out += f" Left out {len(labels)} that are labels or overviews of slides." if labels else ""
    err.print(f"Sent {len(files) - failures} of {len(files)} files.{left_out}")
    return failures


def _may_be_an_image(file: Path) -> bool:
    with suppress(OSError):
        return is_image_file(file) or file.suffix.lower() == ".dcm" or is_dicom(file)
    return True


@dataclass
class _Preparer:
    subject: Subject
    mpp: float | None
    names: dict[Path, str]
    # About options that did not apply.
    remarks: set[str] = field(default_factory=set)

    def dicom_files(self, file: Path, folder: Path) -> list[Path]:
        try:
            if is_dicom(file):
                return [self._amended(file, folder)]
            if not is_image_file(file):
                raise UnreadableError(NOT_AN_IMAGE)
            refuse_unfinished(file)
            own = replace(
                self.subject,
                container_id=self.subject.container_id or self.names[file],
                study_uid=self.subject.study_uid or generate_uid(),
            )
            return to_dicom(file, own, folder, self.mpp)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            step = f"write to {tempfile.gettempdir()}" if is_full else "read the file"
            raise UnreadableError(f"Cannot {step}: {error.strerror}.") from error

    def _amended(self, file: Path, folder: Path) -> Path:
        _refuse_cut_short(file)
        if self.subject.study_uid or self.mpp:
            self.remarks.add(
                "DICOM files keep their own patient, study and pixel size: "
                "--patient-id, --accession, --study-uid and --mpp apply only to converted files."
            )
        if not (self.subject.container_id or self.subject.tissue or self.subject.stain):
            return file
        amended, kept = amend(file, self.subject, folder / "amended.dcm")
        self.remarks.update(f"DICOM files that state another {name} than --{name} keep their own." for name in kept)
        return amended


def _refuse_cut_short(file: Path) -> None:
    """A receiver would store half an image, or end the association for the other files too."""
    if describe(read_whole_header(file), file).skip_reason:
        return
    try:
        Frames(file)
    except HistogateError as error:
        # What only our own reader objects to is for the receiver to judge.
        if "cut short" in str(error):
            raise UnreadableError(CUT_SHORT) from error


def _send_all(files: Iterator[Path], client: Client, preparer: _Preparer) -> Iterator[Outcome]:
    for batch in _batches(files, preparer):
        yield from batch.failures
        outcomes = _store(batch.originals, client)
        errors = [error for error in outcomes.values() if error and not isinstance(error, RefusedError)]
        if errors and len(errors) == len(outcomes):
            raise errors[0]
        yield from outcomes.items()


@dataclass
class _Batch:
    # The file that the user named, for each that is sent.
    originals: dict[Path, Path] = field(default_factory=dict)
    failures: list[Outcome] = field(default_factory=list)


def _batches(files: Iterator[Path], preparer: _Preparer) -> Iterator[_Batch]:
    """A converted pyramid is a batch of its own. A batch's temporary files last until the next is asked for."""
    for first in files:
        with tempfile.TemporaryDirectory() as name:
            batch, temporary_bytes = _Batch(), 0
            for number, file in enumerate(chain([first], files)):
                (folder := Path(name) / str(number)).mkdir()
                try:
                    prepared = preparer.dicom_files(file, folder)
                except HistogateError as error:
                    batch.failures.append((file, error))
                    continue
                if len(prepared) > 1:
                    yield batch
                    batch = _Batch()
                batch.originals |= dict.fromkeys(prepared, file)
                temporary_bytes += sum(path.stat().st_size for path in folder.iterdir())
                if len(prepared) > 1 or len(batch.originals) >= FILES_AT_ONCE or temporary_bytes >= BYTES_AT_ONCE:
                    break
            yield batch


def _store(originals: dict[Path, Path], client: Client) -> dict[Path, PeerError | None]:
    outcomes = {}
    for path, error in client.store_files(originals):
        outcomes[originals[path]] = error
        if error and len(set(originals.values())) < len(originals):
            # Without the larger level, the receiver would take a smaller one for the whole scan.
            break
    return outcomes
