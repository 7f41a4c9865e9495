"""Analyzes files without the service. The command line and the Python API share it."""

from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset

from dicom_io.equipment import scanner_of_header
from dicom_io.reading.scans import Scan
from pipeline.analysis import Model
from pipeline.batch import Batch
from pipeline.errors import ComputationError, NotAnalyzableError, UnreadableError
from pipeline.features.fields import Field
from pipeline.findings import Findings
from pipeline.slides.scanner import scanner_of_file
from worker.analysis.model_cache import Models
from worker.analysis.outputs import FILE_NAMES, build_outputs, build_record
from worker.config.model_choice import choose_model
from worker.config.routing import DEFAULT_RULE, route
from worker.config.sections import Rule
from worker.config.settings import Settings
from worker.intake.files.inputs import ScanFiles, input_names
from worker.results.record import Record
from worker.storage.states import Status


class Analyzed(NamedTuple):
    record: Record
    findings: Findings
    # For DICOM input, at the pixel size that was used.
    scan: Scan | None

    def save(self, folder: Path) -> str | None:
        """Writes its pictures and reports. Returns why there is no report, if one was expected."""
        outputs = build_outputs(self.findings, self.scan)
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILE_NAMES:
            # A file from an earlier run would pass for part of this one.
            (folder / name).unlink(missing_ok=True)
        for name, content in outputs.files.items():
            (folder / name).write_bytes(content)
        return outputs.undeliverable


class Analyzer:
    """For one run. `mpp` serves where a file states none, and `model` takes the place of the settings' own."""

    def __init__(self, settings: Settings, models: Models, mpp: float | None, model: Model | None = None) -> None:
        self.settings, self.models, self.mpp, self.model = settings, models, mpp, model
        self._batch = Batch(models.runtime.threads)

    def analyze(
        self, files: ScanFiles, progress: Callable[[float], None] = lambda _share: None, keep: list[Field] | None = None
    ) -> Analyzed:
        """Only a whole slide tells of its `progress`."""
        files = self._at_true_size(files)
        slide, header = files.open(self.mpp), files.scan.header if files.scan else Dataset()
        choice = choose_model(self.settings, Rule(name=DEFAULT_RULE), header, is_whole_slide=slide.is_whole_slide)
        model = self.models.suited(choice, self.model)
        findings = self._batch.analyze(
            slide, model, choice.tissue, progress if slide.is_whole_slide else lambda _share: None, keep
        )
        scanner = scanner_of_header(header) if files.scan else scanner_of_file(files.path)
        return Analyzed(build_record(str(files.path), findings, files.scan, scanner), findings, files.scan)

    def _at_true_size(self, files: ScanFiles) -> ScanFiles:
        """Of the rules, only the corrections of a header hold without the service. A file has no sender."""
        if files.scan is None:
            return files
        return replace(files, scan=files.scan.sized(true_mpp=route(self.settings, files.scan.header, "").true_mpp))

    def analyze_all(
        self,
        inputs: list[ScanFiles],
        out_dir: Path | None,
        progress: Callable[[float], None],
        warn: Callable[[str], None],
    ) -> Generator[Record, None, None]:
        """One record for each input, in order, whatever becomes of it."""

        def record_of(job: tuple[ScanFiles, Path | None]) -> Record:
            files, folder = job
            try:
                analyzed = self.analyze(files, progress)
            except (ComputationError, NotAnalyzableError, UnreadableError) as error:
                status = Status.SKIPPED if isinstance(error, NotAnalyzableError) else Status.FAILED
                return Record(source=str(files.path), status=status, reason=str(error))
            if folder and (undeliverable := analyzed.save(folder)):
                warn(f"{files.path}: {undeliverable}")
            return analyzed.record

        if out_dir:
            out_dir.mkdir(parents=True, exist_ok=True)
        folders = [out_dir and out_dir / name for name in input_names(inputs)]
        return self._batch.map(record_of, zip(inputs, folders, strict=True))
