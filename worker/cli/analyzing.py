"""Analyzes files without the service, and writes their pictures and reports."""

from collections.abc import Generator
from pathlib import Path

from pydicom import Dataset
from rich.progress import Progress

from pipeline.analysis import Model
from pipeline.batch import Batch
from pipeline.errors import ComputationError, NotAnalyzableError, UnreadableError
from pipeline.findings import Findings
from worker.analysis.outputs import FILE_NAMES, build_outputs, build_record
from worker.cli.options import err
from worker.config.routing import header_tissue, stain_mismatch
from worker.intake.files.inputs import ScanFiles, input_names
from worker.results.record import Record
from worker.storage.states import Status


def analyze_inputs(
    inputs: list[ScanFiles], model: Model, mpp: float | None, tissue: str | None, out_dir: Path | None
) -> Generator[Record, None, None]:
    """One result record for each input, in order. `mpp` and `tissue` serve where a file states none."""
    batch, bar = Batch(model), Progress(console=err, transient=True, disable=not err.is_terminal, redirect_stdout=False)

    def findings_of(entry: ScanFiles) -> Findings:
        slide, header = entry.open(mpp), entry.scan.header if entry.scan else Dataset()
        if reason := stain_mismatch(header, model.card):
            raise NotAnalyzableError(reason)
        task = bar.add_task("Analyzing", total=1, visible=False)
        try:
            return batch.analyze(
                slide,
                header_tissue(header) or tissue,
                lambda share: bar.update(task, completed=share, visible=slide.is_whole_slide),
            )
        finally:
            bar.remove_task(task)

    def record_of(job: tuple[ScanFiles, Path | None]) -> Record:
        entry, folder = job
        try:
            findings = findings_of(entry)
        except (ComputationError, NotAnalyzableError, UnreadableError) as error:
            status = Status.SKIPPED if isinstance(error, NotAnalyzableError) else Status.FAILED
            return Record(source=str(entry.path), status=status, reason=str(error))
        if folder:
            _write_outputs(findings, entry, folder)
        return build_record(str(entry.path), findings, entry.scan)

    if out_dir:
        out_dir.mkdir(parents=True, exist_ok=True)
    folders = [out_dir and out_dir / name for name in input_names(inputs)]
    with bar:
        yield from batch.map(record_of, zip(inputs, folders, strict=True))


def _write_outputs(findings: Findings, entry: ScanFiles, folder: Path) -> None:
    outputs = build_outputs(findings, entry.scan)
    folder.mkdir(exist_ok=True)
    for name in FILE_NAMES:
        # A file from an earlier run would pass for part of this one.
        (folder / name).unlink(missing_ok=True)
    for name, content in outputs.files.items():
        (folder / name).write_bytes(content)
    if outputs.undeliverable:
        err.print(f"{entry.path}: {outputs.undeliverable}")
