"""The analysis task: claims a job, analyzes its slide, and stores the result with its report in one transaction."""

import faulthandler
import importlib
import io
import logging
import os
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pydicom
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import OperationalError

from dicom_io.equipment import scanner_of_header
from dicom_io.reading.reader import open_scan
from dicom_io.reading.scans import Scan
from pipeline.analysis import NoModel, analyze
from pipeline.errors import ModelError, NotAnalyzableError, UnreadableError
from worker.analysis.crops import cut_crops
from worker.analysis.device import blaming_device, try_model
from worker.analysis.errors import DeviceError
from worker.analysis.keeping import FeatureKeeper
from worker.analysis.model_cache import Models
from worker.analysis.outputs import Outputs, build_outputs, build_record
from worker.config.model_choice import choose_model
from worker.config.routing import rule_for, skip_reason
from worker.context import Context
from worker.lifecycle import jobs as job_lifecycle
from worker.lifecycle.deliveries import MAY_HAVE_ARRIVED, of_scan
from worker.lifecycle.results import NewResult, store_result
from worker.lifecycle.scans import find_scans
from worker.logs import describe_error
from worker.periodic import Periodic
from worker.storage.file_names import REPORT
from worker.storage.instances import load_instances
from worker.storage.reasons import ScanReason
from worker.storage.rows import Job, OfferedField, ScanRow
from worker.storage.states import JobStatus
from worker.storage.tables import deliveries, output_files, scans

log = logging.getLogger(__name__)

OUTAGE_DELAY_S = 5
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class TakenAwayError(Exception):
    """The job was cancelled, handed back or given to another worker."""


class AnalysisTask:
    def __init__(self, context: Context, name: str, on_result: Callable[[], None] = lambda: None) -> None:
        self.context, self.name, self.on_result = context, name, on_result
        self.models = Models(context.settings)

    def warm_up(self) -> str:
        """Loads each model and compiles its loops, so that a mistake shows at the start. Returns the device."""
        devices = [try_model(self.models.get(folder)) for folder in reversed(self.context.settings.model_folders)]
        importlib.import_module("dicom_io.writing.segmentation")
        return devices[-1]

    def run(self, job_id: int) -> list[str]:
        """Returns the cause of each attempt that failed, once it is recorded.

        More urgent jobs go first, whatever order the broker keeps. Their own messages then find nothing to do.
        """
        failures = []
        while True:
            with self.context.database.write() as connection:
                next_id = job_lifecycle.more_urgent_job(connection, job_id) or job_id
                job = job_lifecycle.claim_job(connection, next_id, self.name, self.context.settings.lease_s)
            if job and (cause := self._attempt(job)):
                failures.append(f"Slide {job.slide_id}: {cause}")
            if job is None or next_id == job_id:
                return failures

    def _attempt(self, job: Job) -> str | None:
        """Returns the cause if it failed. Raises `DeviceError` if this process must end."""
        explained = (TakenAwayError, NotAnalyzableError, UnreadableError, OperationalError)
        try:
            with (
                self._watched(job) as watch,
                blaming_device(self.models, unless=explained),
                FeatureKeeper(self.context, job) as keeper,
            ):
                self._analyze(job, watch, keeper)
        except TakenAwayError:
            log.info("Slide %d: the job was taken away.", job.slide_id)
        except Exception as error:
            with self.context.database.write() as connection:
                self._record_failure(connection, job, error)
            if isinstance(error, DeviceError):
                raise
            if not isinstance(error, NotAnalyzableError):
                return describe_error(error)
        return None

    def _record_failure(self, connection: Connection, job: Job, error: Exception) -> None:
        cause = describe_error(error)
        if isinstance(error, NotAnalyzableError):
            job_lifecycle.end_without_result(connection, job, JobStatus.SKIPPED, cause)
        elif isinstance(error, UnreadableError):
            job_lifecycle.end_without_result(connection, job, JobStatus.FAILED, cause)
        elif isinstance(error, ModelError | OperationalError):
            job_lifecycle.hand_back(connection, job, cause, OUTAGE_DELAY_S)
        elif isinstance(error, DeviceError) and job.reason != ScanReason.DEVICE_FAILED:
            # Only the first time is free: a slide that breaks the device again and again must come to an end.
            job_lifecycle.hand_back(connection, job, cause)
        else:
            log.error("Slide %d could not be analyzed.", job.slide_id, exc_info=error)
            job_lifecycle.retry_or_fail(connection, self.context.settings, job, cause)

    def _analyze(self, job: Job, watch: "_Watch", keeper: FeatureKeeper) -> None:
        context = self.context
        with context.database.read() as connection:
            if not (found := find_scans(connection, scans.c.id == job.slide_id)):
                raise TakenAwayError
            scan_row = found[0]
            scan = Scan(load_instances(connection, context.spool, scan_row.id))
            superseded = _earlier_reports(connection, scan_row)
        if scan.skip_reason:
            raise NotAnalyzableError(scan.skip_reason)
        if not all(instance.path.exists() for level in scan.levels for instance in level.instances):
            raise UnreadableError(ScanReason.PURGED)
        rule = rule_for(context.settings, scan, scan_row.sender)
        if job.shadow and not rule.shadow_model:
            raise NotAnalyzableError(ScanReason.NO_SHADOW_MODEL)
        if reason := skip_reason(rule):
            raise NotAnalyzableError(reason)
        scan = scan.sized(true_mpp=rule.true_mpp, fallback_mpp=rule.mpp)
        image = open_scan(scan)
        choice = choose_model(context.settings, rule, scan.header, is_whole_slide=image.is_whole_slide)
        model = self.models.suited(replace(choice, folder=rule.shadow_model) if job.shadow else choice)
        if job.shadow and isinstance(model, NoModel):
            raise NotAnalyzableError(model.reason)
        if not isinstance(model, NoModel):
            keeper.start(image, model)
        findings = analyze(image, model, watch.progress, choice.tissue, on_field=keeper.add)
        keeper.finish(findings.flaws, scan.header)
        if findings.corrupt_tiles and not findings.tissue_mm2:
            raise UnreadableError(f"No tissue could be read, because {findings.corrupt_tiles} tiles are corrupt.")
        if isinstance(model, NoModel):
            keeper.measure_unjudged(image, findings, choice, self.models, watch.progress)
        outputs = Outputs()
        offered: list[OfferedField] = []
        if not job.shadow:
            wants_summary = any("summary" in archive.outputs for archive in context.settings.archives)
            outputs = build_outputs(findings, scan, superseded, image if wants_summary else None)
            crops, offered = cut_crops(image, findings)
            outputs.files |= crops
        record = build_record(scan.source, findings, scan, scanner_of_header(scan.header))
        new = NewResult(record, outputs.files, offered, outputs.undeliverable)
        with context.database.write() as connection:
            if not store_result(connection, context.settings, rule, job, new):
                raise TakenAwayError
            keeper.record(connection)
        log.info(
            "Slide %d is %s, after %.1f s on %s.",
            scan_row.id,
            findings.verdict,
            findings.seconds["total"],
            findings.device,
        )
        self.on_result()

    @contextmanager
    def _watched(self, job: Job) -> Iterator["_Watch"]:
        watch = _Watch(self.context, job)
        watch.progress(0)
        try:
            with Periodic(min(1, self.context.settings.lease_s / 4), watch.renew, "Cannot renew the job's lease."):
                yield watch
        finally:
            faulthandler.cancel_dump_traceback_later()


class _Watch:
    """Keeps a running job's lease, and ends the process if the job hangs or takes too much memory."""

    def __init__(self, context: Context, job: Job) -> None:
        self.context, self.job = context, job
        self.share, self.is_held = 0.0, True

    def progress(self, share: float) -> None:
        if not self.is_held:
            raise TakenAwayError
        self.share = share
        # This timer is a C thread, so it fires even if the interpreter is stuck.
        faulthandler.dump_traceback_later(self.context.settings.stall_timeout_s, exit=True)

    def renew(self) -> None:
        settings = self.context.settings
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT_BYTES > settings.job_memory_gb * 1e9:
            os._exit(job_lifecycle.EXIT_OUT_OF_MEMORY)
        with self.context.database.write() as connection:
            self.is_held = job_lifecycle.renew_job(connection, self.job, settings.lease_s, self.share)


def _earlier_reports(connection: Connection, scan_row: ScanRow) -> list[pydicom.Dataset]:
    """The one that stands, and the last that each archive may have got: one in between may never have left."""
    sent = select(func.max(deliveries.c.result_id)).where(
        of_scan(scan_row.id), MAY_HAVE_ARRIVED, deliveries.c.artifact == REPORT
    )
    result_ids = {scan_row.result_id, *connection.scalars(sent.group_by(deliveries.c.destination, deliveries.c.status))}
    reports = select(output_files.c.content).where(
        output_files.c.result_id.in_(result_ids), output_files.c.name == REPORT
    )
    newest_first = connection.scalars(reports.order_by(output_files.c.result_id.desc()))
    return [pydicom.dcmread(io.BytesIO(report)) for report in newest_first]
