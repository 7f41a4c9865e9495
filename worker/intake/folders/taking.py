"""One attempt at one file: it ends in the spool, as a repeat, or as a row that says why not."""

import errno
import faulthandler
import hashlib
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from dicom_io.header import IMAGE_CLASSES, Identity, describe, identity, is_dicom, read_header
from dicom_io.network.incoming import NoSpaceError
from dicom_io.reading.frames import Frames
from dicom_io.writing.images import Subject
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides.files import content_files
from worker.config.sections import Folder
from worker.context import Context
from worker.intake.files.conversion import to_dicom
from worker.intake.files.inputs import NOT_AN_IMAGE, is_image_file
from worker.intake.folders import ledger
from worker.intake.folders.listing import Found, is_unchanged
from worker.intake.folders.naming import Named
from worker.intake.folders.zeros import may_be_unfinished
from worker.intake.receive import Intake
from worker.lifecycle.leases import after, backoff_s
from worker.lifecycle.scans import Origin, add_scan, lock_scan, refuse_file
from worker.logs import describe_error
from worker.periodic import Periodic
from worker.storage.history import record_event
from worker.storage.spool import CHUNK_BYTES, private_folder, sync_to_disk
from worker.storage.states import FileStatus, Priority, State

log = logging.getLogger(__name__)

TRY_AGAIN_S = 60
NO_SPACE = "The spool's disk is too full, so files wait."
HAS_ZEROS = "The file has zeros where pixels belong, so its copy may never have been finished."


class TakenAwayError(Exception):
    """The file changed or vanished, another watcher has it, or its patient was erased."""


@dataclass
class Taking:
    context: Context
    folder: Folder
    found: Found
    claim: ledger.Claim
    priority: Priority
    unchanged_s: float
    _content_sha256: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.path = self.folder.path / self.found.name
        self.named = Named.read(self.folder, self.found)
        self._workspace = self.context.spool.converting / uuid.uuid4().hex
        self._written_bytes = 0

    def run(self) -> None:
        """Raises NoSpaceError if the spool's disk is too full, which is not the file's fault."""
        try:
            with self._watched():
                self._try()
        except TakenAwayError:
            self._put_off(0)
        except NoSpaceError:
            self._put_off(TRY_AGAIN_S)
            raise

    def _try(self) -> None:
        settings, attempts = self.context.settings, self.claim.attempts
        if attempts > settings.max_attempts:
            self._refuse(State.FAILED, f"Gave up after {attempts - 1} attempts. Reading the file crashed or hung.")
            return
        try:
            self._take()
        except (TakenAwayError, NoSpaceError, OperationalError):
            raise
        except Exception as error:
            cause = error.__cause__ or error
            if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise NoSpaceError(NO_SPACE) from error
            self._require_unchanged()
            # The file itself is there, so what a reader misses is one of its companions, and it says so.
            lacks_companion = isinstance(error, UnreadableError) and isinstance(cause, FileNotFoundError)
            if isinstance(cause, OSError) and cause.errno and not lacks_companion:
                # A share may falter, or a scanner keep its file locked.
                reason = f"Cannot read the file: {cause.strerror}. It is tried again every minute."
                self._refuse(State.FAILED, reason, again_in_s=TRY_AGAIN_S)
            elif isinstance(error, NotAnalyzableError | UnreadableError):
                reason = str(error).replace("--mpp", "the folder's `mpp` setting")
                self._refuse(State.SKIPPED if isinstance(error, NotAnalyzableError) else State.FAILED, reason)
            elif attempts >= settings.max_attempts:
                self._refuse(State.FAILED, f"Gave up after {attempts} attempts. {describe_error(error)}")
            else:
                log.exception("Could not take a file.")
                with self.context.database.write() as connection:
                    ledger.change(connection, self.claim, due_at=after(backoff_s(settings, attempts)))

    def _take(self) -> None:
        self._content_sha256 = content_sha256 = self._hash()
        self._require_unchanged()
        subject_sha256 = None if is_dicom(self.path) else self.named.digest(content_sha256)
        if self._is_repeat(subject_sha256):
            return
        is_doubtful = may_be_unfinished(self.path)
        if is_doubtful and (left_s := self.context.settings.quiet_period_s - self.unchanged_s) > 0:
            self._put_off(left_s)
            return
        files, doubt = self._copy() if subject_sha256 is None else self._convert(content_sha256)
        synced = [_synced(file) for file in files]
        self._require_unchanged()
        if not self.context.spool.incoming.has_space():
            raise NoSpaceError(NO_SPACE)

        def note(connection: Connection, slide_id: int) -> None:
            # Another watcher may have taken a copy of it meanwhile.
            if self._repeated(connection, subject_sha256):
                raise TakenAwayError
            self._close(connection, ledger.Earlier(FileStatus.TAKEN, slide_id, subject_sha256))

        review_reason = doubt or (HAS_ZEROS if is_doubtful else None)
        origin = Origin(self.folder.name, self.found.shown_name, review_reason, self.priority)
        Intake(self.context).store_scan(synced, origin, note)

    def _hash(self) -> str:
        # Empty files would all be one another's repeats.
        digest = hashlib.sha256(b"" if self.found.size_bytes else os.fsencode(self.found.name))
        for path in content_files(self.path):
            with path.open("rb") as file:
                while chunk := file.read(16 * CHUNK_BYTES):
                    digest.update(chunk)
                    self._progress()
        return digest.hexdigest()

    def _is_repeat(self, subject_sha256: str | None) -> bool:
        with self.context.database.write() as connection:
            if (earlier := self._repeated(connection, subject_sha256)) is None:
                return False
            self._close(connection, earlier)
            detail = f"A file in {self.folder.name} was {earlier.status} before, and is not taken again."
            record_event(connection, "resent", earlier.slide_id, detail)
        log.info(detail)
        return True

    def _repeated(self, connection: Connection, subject_sha256: str | None) -> ledger.Earlier | None:
        """Under another patient or accession a file is no repeat: the intake holds it against the first version."""
        earlier = ledger.earlier(connection, self._content_sha256)
        if earlier and earlier.status == FileStatus.TAKEN and self.named.patient_id:
            return earlier if subject_sha256 == earlier.subject_sha256 else None
        return earlier

    def _copy(self) -> tuple[list[Path], str | None]:
        copy = shutil.copyfile(self.path, self._workspace / "copy.dcm")
        header = read_header(copy)
        instance = describe(header, copy)
        if instance.sop_class_uid and instance.sop_class_uid not in IMAGE_CLASSES:
            raise NotAnalyzableError(instance.skip_reason)
        if not instance.width_px:
            raise UnreadableError("The file has no pixel data, or is cut short before it.")
        if not instance.skip_reason:
            # Indexing the frames proves that all of them are there.
            Frames(copy)
        return [copy], self.named.doubt_about(identity(header))

    def _convert(self, content_sha256: str) -> tuple[list[Path], str | None]:
        if not is_image_file(self.path):
            if self.path.suffix.lower() == ".dcm":
                raise UnreadableError("The file is not DICOM, or is cut short before its header.")
            raise NotAnalyzableError(NOT_AN_IMAGE)
        who = self.named.identity(content_sha256)
        subject = Subject(
            patient_id=who.patient_id,
            accession=who.accession,
            container_id=who.container_id,
            study_uid=who.study_uid,
            tissue=self.folder.tissue or "",
            stain=self.folder.stain or "",
        )
        return to_dicom(self.path, subject, self._workspace, self.folder.mpp, content_sha256), self.named.doubt

    def _refuse(self, state: State, reason: str, again_in_s: float | None = None) -> None:
        who, file_path = self._identity(), self.found.shown_name
        with self.context.database.write() as connection:
            if (earlier := ledger.earlier(connection, self._content_sha256)) and earlier.status == FileStatus.ERASED:
                raise TakenAwayError
            slide_id = next(iter(self._own_refusals(connection)), None)
            if slide_id is None:
                origin = Origin(self.folder.name, file_path, priority=self.priority, deliver=False)
                slide_id = add_scan(connection, who, file_path, origin, is_whole_slide=False)
            outcome = {"status": FileStatus.REFUSED, "slide_id": slide_id, "content_sha256": self._content_sha256}
            if not ledger.release(connection, self.claim, after(again_in_s) if again_in_s else None, **outcome):
                raise TakenAwayError
            slide = lock_scan(connection, slide_id)
            if again_in_s and (slide.reason, slide.file_path) == (reason, file_path):
                return
            refuse_file(connection, slide_id, who, file_path, state, reason)
        log.warning("Slide %d, a file in %s, is %s: %s", slide_id, self.folder.name, state, reason)

    def _identity(self) -> Identity:
        """By it, `erase` finds the row of a file that was not taken."""
        with suppress(OSError, UnreadableError):
            if is_dicom(self.path) and (stated := identity(read_header(self.path))).patient_id:
                return stated
        return self.named.identity(self.found.stamp)

    def _own_refusals(self, connection: Connection) -> list[int]:
        """Under this name, or under one that the file had before."""
        file_path = self.found.shown_name
        return [
            refusal.slide_id
            for refusal in ledger.refusals(connection, self.folder.name, file_path, self._content_sha256)
            if refusal.file_path == file_path or not os.path.lexists(self.folder.path / refusal.file_path)
        ]

    def _close(self, connection: Connection, outcome: ledger.Earlier) -> None:
        mended = self._own_refusals(connection)
        if not ledger.release(connection, self.claim, content_sha256=self._content_sha256, **asdict(outcome)):
            raise TakenAwayError
        ledger.drop_refusals(connection, mended)

    def _put_off(self, delay_s: float) -> None:
        with self.context.database.write() as connection:
            ledger.release(connection, self.claim, after(delay_s))

    def _require_unchanged(self) -> None:
        if not is_unchanged(self.folder.path, self.found):
            raise TakenAwayError

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Keeps the lease and the workspace, and ends the process if the file hangs it."""
        private_folder(self._workspace)
        self._progress()
        try:
            with Periodic(self.context.settings.lease_s / 4, self._renew, "Cannot renew the lease on a file."):
                yield
        finally:
            shutil.rmtree(self._workspace, ignore_errors=True)
            faulthandler.cancel_dump_traceback_later()

    def _progress(self) -> None:
        faulthandler.dump_traceback_later(self.context.settings.stall_timeout_s, exit=True)

    def _renew(self) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._workspace)
            written_bytes = sum(file.stat().st_size for file in self._workspace.iterdir())
            if written_bytes > self._written_bytes:
                self._written_bytes = written_bytes
                self._progress()
        with self.context.database.write() as connection:
            ledger.change(connection, self.claim, due_at=after(self.context.settings.lease_s))


def _synced(file: Path) -> Path:
    """Under a name that the spool can keep."""
    file.chmod(0o600)
    sync_to_disk(file)
    return file.rename(file.with_name(f"{uuid.uuid4().hex}.dcm"))
