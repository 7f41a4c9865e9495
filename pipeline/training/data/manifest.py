"""Reads a manifest as people save it from a spreadsheet."""

import csv
import io
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import TrainingError
from pipeline.model.card import Label

REQUIRED = ("path", "label", "patient")
OPTIONAL = ("subtype", "mpp")
MAX_MANIFEST_BYTES = 100 * 2**20
MAX_TITLE_LINES = 20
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


def read_manifest(manifest: Path) -> list[Row]:
    try:
        if manifest.stat().st_size > MAX_MANIFEST_BYTES:
            raise TrainingError(
                f"{manifest} is larger than {MAX_MANIFEST_BYTES // 2**20} MB, the limit for a manifest."
            )
        text = manifest.read_text("utf-8-sig")
        records, header_index = _find_table(text, manifest)
    except OSError as error:
        raise TrainingError(f"Cannot read {manifest}: {error.strerror}.") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise TrainingError(f'{manifest} is not CSV text in UTF-8. Save it as "CSV UTF-8".') from error
    header = [_column_name(cell) for cell in records[header_index]]
    if repeated := [name for name in REQUIRED + OPTIONAL if header.count(name) > 1]:
        raise TrainingError(f"{manifest} has two columns named {repeated[0]}.")
    last_column = max(index for index, name in enumerate(header) if name)
    rows, problems = [], []
    for number, record in enumerate(records[header_index + 1 :], header_index + 2):
        cells = [cell.strip() for cell in record]
        if not any(cells) or [_column_name(cell) for cell in record] == header:
            continue
        try:
            if any(cells[last_column + 1 :]):
                raise ValueError("it has more cells than the header. Put quotes around values that hold the separator")
            named = dict(zip(header, cells, strict=False))
            rows.append(_parse_row(f"row {number}", named, manifest.parent))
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


def _column_name(cell: str) -> str:
    return cell.strip().casefold()


def _find_table(text: str, manifest: Path) -> tuple[list[list[str]], int]:
    """The header is the first line that names the required columns, and it shows the separator."""
    missing = set(REQUIRED)
    for delimiter in ",;\t|":
        records = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
        for index, record in enumerate(records[:MAX_TITLE_LINES]):
            missing = min(missing, set(REQUIRED) - set(map(_column_name, record)), key=len)
            if not missing:
                return records, index
    raise TrainingError(
        f"{manifest} needs a header with path, label and patient. It lacks {', '.join(sorted(missing))}."
    )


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
        # Two spellings of one patient would put them on both sides of a split.
        cells["patient"].casefold().lstrip("0") or "0",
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
