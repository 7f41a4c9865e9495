"""Reads a manifest as people save it from a spreadsheet."""

import logging
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from pipeline.errors import TrainingError
from pipeline.identifiers import key_of
from pipeline.model.card import Label
from pipeline.spreadsheet import TOO_MANY_CELLS, Layout, SpreadsheetError
from pipeline.training.data.dates import read_dates
from pipeline.training.data.finding import SlideFolder

log = logging.getLogger(__name__)

LAYOUT = Layout(
    columns={
        "path": ("path", "file", "filename", "file_name", "slide", "slide_id", "slide_name", "image"),
        "label": ("label", "diagnosis"),
        "patient": ("patient", "patient_id", "mrn"),
        "case": ("case", "case_id", "accession", "accession_number", "accession_no"),
        "scanner": ("scanner",),
        "date": ("scan_date", "date"),
        "outlines": ("outlines", "outline", "geojson"),
        "subtype": ("subtype",),
        "mpp": ("mpp",),
    },
    required=(("path", "case"), ("label",), ("patient",)),
    max_bytes=100 * 2**20,
    may_repeat=("scanner", "date"),
)
MAX_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Row:
    # Names the row in messages: "row 7", or a file of a published data set.
    where: str
    path: Path
    label: Label
    patient: str
    subtype: str | None = None
    mpp: float | None = None
    # Of a patient's slides that are labeled malignant, at least one in each case shows it.
    case: str | None = None
    scanner: str | None = None
    day: date | None = None
    outlines: Path | None = None


def patient_key(written: str) -> str:
    """Two spellings of one patient would put them on both sides of a split."""
    return key_of(written).lstrip("0") or "0"


@dataclass(frozen=True)
class LabHabits:
    """How a lab's spreadsheet differs from a plain manifest."""

    # Where the slides are, if not beside the manifest.
    folder: Path | None = None
    # The labels that the lab's settings give a term.
    labels_of: Callable[[str], Sequence[Label]] = lambda term: [label for label in Label if label == term.casefold()]
    # If set, it hears of each row that cannot be used, and the others carry on.
    skip: Callable[[str], None] | None = None


def read_manifest(manifest: Path, habits: LabHabits | None = None) -> list[Row]:
    try:
        sheet = list(LAYOUT.read(manifest))
    except SpreadsheetError as error:
        raise TrainingError(str(error)) from error
    habits, rows, problems = habits or LabHabits(), [], []
    folder = SlideFolder(habits.folder or manifest.parent)
    dates = {row.cells.get("date", "") for row in sheet} - {""}
    if unread := len(dates) - len(days := read_dates(dates)):
        log.warning("%d of the manifest's dates cannot be read, and are ignored. Write them as 2026-01-31.", unread)
    for number, cells, has_too_many_cells in sheet:
        try:
            if has_too_many_cells:
                raise ValueError(TOO_MANY_CELLS)
            row = _parse_row(f"row {number}", cells, habits, manifest.parent)
            paths = [folder.find(cells["path"])] if "path" in cells else folder.find_case(cells["case"])
            if len(paths) > 1 and row.outlines:
                raise ValueError("its outlines belong to one slide, and its accession has several. Add a path column")
            for count, path in enumerate(paths, 1):
                where = row.where if len(paths) == 1 else f"{row.where}, slide {count}"
                rows.append(replace(row, where=where, path=path, day=days.get(cells.get("date", ""))))
        except ValueError as error:
            problems.append(f"row {number}: {error}.")
    if not habits.skip:
        raise_problems(problems, "Correct these rows, or carry on without them with --skip-bad-rows.")
    else:
        for problem in problems:
            habits.skip(problem)
    if not rows:
        raise TrainingError(f"{manifest} lists no images.")
    if habits.folder and (unlisted := len(set(folder.slides) - {row.path for row in rows})):
        log.warning("%d of the folder's slides have no usable row in the manifest, and are not used.", unlisted)
    return rows


def without_repeats(digests: Mapping[Row, Hashable]) -> list[Row]:
    """A repeat within one patient and label is dropped. Any other is refused."""
    first_seen: dict[Hashable, Row] = {}
    problems = []
    for row, digest in digests.items():
        first = first_seen.setdefault(digest, row)
        if (row.label, row.patient) != (first.label, first.patient):
            differs = f"is labeled {first.label}" if row.label != first.label else "names another patient"
            problems.append(f"{row.where}: it is the same image as {first.where}, which {differs}.")
    raise_problems(problems)
    return list(first_seen.values())


def raise_problems(problems: list[str], advice: str | None = None) -> None:
    if problems:
        more = len(problems) > MAX_PROBLEMS_SHOWN and f"And {len(problems) - MAX_PROBLEMS_SHOWN} more."
        raise TrainingError("\n".join(filter(None, [*problems[:MAX_PROBLEMS_SHOWN], more or None, advice])))


def _parse_row(where: str, cells: dict[str, str], habits: LabHabits, beside: Path) -> Row:
    """All but the path and the date."""
    for name in ("path" if "path" in cells else "case", "label", "patient"):
        if not cells.get(name):
            raise ValueError(f"its {name} is empty")
    if len(labels := habits.labels_of(cells["label"])) != 1:
        fault = f"fits {' and '.join(labels)}" if labels else "is not normal, benign or malignant"
        raise ValueError(f"the label {cells['label']!r} {fault}. Give it one under [diagnosis_terms] in the settings")
    outlines = beside / cells["outlines"].replace("\\", "/") if cells.get("outlines") else None
    if outlines and not outlines.is_file():
        raise ValueError(f"{outlines} does not exist")
    return Row(
        where,
        Path(),
        labels[0],
        patient_key(cells["patient"]),
        cells.get("subtype", "").casefold() or None,
        _parse_mpp(cells["mpp"]) if cells.get("mpp") else None,
        case=cells.get("case", "").casefold() or None,
        scanner=cells.get("scanner") or None,
        outlines=outlines,
    )


def _parse_mpp(written: str) -> float:
    try:
        mpp = float(written.replace(",", "."))
    except ValueError:
        mpp = math.nan
    if not 0.01 <= mpp <= 100:
        raise ValueError(f"mpp {written!r} is not a number of µm per pixel between 0.01 and 100, such as 0.5")
    return mpp
