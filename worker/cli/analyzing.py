"""Analyzes files without the service, and writes their pictures and reports."""

import threading
from collections import Counter
from collections.abc import Generator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from rich.progress import Progress

from pipeline.analysis import Model, analyze, thread_pool
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.fields import in_order
from pipeline.findings import Findings
from worker.cli.options import err
from worker.inputs import Input
from worker.outputs import FILE_NAMES, RESULT_FIELDS, build_outputs, region_fields, result_fields


def analyze_inputs(
    inputs: list[Input], model: Model, mpp: float | None, out_dir: Path | None
) -> Generator[dict[str, Any], None, None]:
    """One result record for each input, in order."""
    stopped = threading.Event()

    def record_of(job: tuple[Input, Path | None]) -> dict[str, Any]:
        entry, folder = job
        record: dict[str, Any] = {"source": str(entry.path), "status": "analyzed", **dict.fromkeys(RESULT_FIELDS)}
        try:
            findings = _findings(entry, model, mpp, stopped)
        except (NotAnalyzableError, UnreadableError) as error:
            status = "skipped" if isinstance(error, NotAnalyzableError) else "failed"
            return record | {"status": status, "reason": str(error), "regions": []}
        if folder:
            _write_outputs(findings, entry, folder)
        return record | result_fields(findings) | {"regions": region_fields(findings, entry.scan)}

    if out_dir:
        out_dir.mkdir(parents=True, exist_ok=True)
    # A still image is one field, which keeps only one thread busy.
    side_by_side = 1 if any(entry.scan and entry.scan.is_whole_slide for entry in inputs) else model.threads
    with thread_pool(side_by_side) as pool:
        try:
            yield from in_order(pool, record_of, zip(inputs, _folders(inputs, out_dir), strict=True), side_by_side)
        finally:
            # After Ctrl-C the pool would wait for the whole slide.
            stopped.set()


def _folders(inputs: list[Input], out_dir: Path | None) -> list[Path | None]:
    stems = [entry.path.stem[:100] for entry in inputs]
    counts = Counter(stems)
    return [
        out_dir and out_dir / (stem if counts[stem] == 1 else f"{stem}-{number}")
        for number, stem in enumerate(stems, 1)
    ]


def _findings(entry: Input, model: Model, mpp: float | None, stopped: threading.Event) -> Findings:
    slide = entry.open(mpp)
    with Progress(console=err, transient=True, disable=not (err.is_terminal and slide.is_whole_slide)) as bar:
        task = bar.add_task("Analyzing", total=1)

        def progress(share: float) -> None:
            if stopped.is_set():
                raise CancelledError
            bar.update(task, completed=share)

        return analyze(slide, model, progress)


def _write_outputs(findings: Findings, entry: Input, folder: Path) -> None:
    outputs = build_outputs(findings, entry.scan)
    folder.mkdir(exist_ok=True)
    for name in FILE_NAMES:
        # A file from an earlier run would pass for part of this one.
        (folder / name).unlink(missing_ok=True)
    for name, content in outputs.files.items():
        (folder / name).write_bytes(content)
    if outputs.undeliverable:
        err.print(f"{entry.path}: {outputs.undeliverable}")
