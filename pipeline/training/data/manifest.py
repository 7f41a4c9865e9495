"""Reads a manifest as people save it from a spreadsheet."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from pipeline.errors import TrainingError
from pipeline.model.card import Label
from pipeline.spreadsheet import TOO_MANY_CELLS, Layout, SpreadsheetError

REQUIRED = ("path", "label", "patient")
OPTIONAL = ("subtype", "mpp")
LAYOUT = Layout(tuple((name,) for name in REQUIRED), OPTIONAL, max_bytes=100 * 2**20)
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
    return written.strip().casefold().lstrip("0") or "0"


def read_manifest(manifest: Path) -> list[Row]:
    try:
        sheet = list(LAYOUT.read(manifest))
    except SpreadsheetError as error:
        raise TrainingError(str(error)) from error
    rows, problems = [], []
    for number, cells, has_too_many_cells in sheet:
        try:
            if has_too_many_cells:
                raise ValueError(TOO_MANY_CELLS)
            rows.append(_parse_row(f"row {number}", cells, manifest.parent))
        except ValueError as error:
            problems.append(f"row {number}: {error}.")
    raise_problems(problems)
    if not rows:
        raise TrainingError(f"{manifest} lists no images.")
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


def raise_problems(problems: list[str]) -> None:
    if problems:
        more = [f"And {len(problems) - MAX_PROBLEMS_SHOWN} more."] if len(problems) > MAX_PROBLEMS_SHOWN else []
        raise TrainingError("\n".join(problems[:MAX_PROBLEMS_SHOWN] + more))


def _parse_row(where: str, cells: dict[str, str], folder: Path) -> Row:
    for name in REQUIRED:
        if not cells.get(name):
            raise ValueError(f"its {name} is empty")
    if cells["label"].casefold() not in list(Label):
        raise ValueError(f"the label {cells['label']!r} is not normal, benign or malignant")
    path = folder / cells["path"].replace("\\", "/")
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return Row(
        where,
        path,
        Label(cells["label"].casefold()),
        patient_key(cells["patient"]),
        cells.get("subtype", "").casefold() or None,
        _parse_mpp(cells["mpp"]) if cells.get("mpp") else None,
    )


def _parse_mpp(written: str) -> float:
    try:
        mpp = float(written.replace(",", "."))
    except ValueError:
        mpp = math.nan
    if not 0.01 <= mpp <= 100:
        raise ValueError(f"mpp {written!r} is not a number of µm per pixel between 0.01 and 100, such as 0.5")
    return mpp
