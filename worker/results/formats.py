"""Records as JSON lines and as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain, islice
from typing import Any

CSV_FIELDS = (
    *("id", "source", "patient_id", "patient_name", "accession", "container_id", "sender", "received_at", "status"),
    *("verdict", "reason", "malignancy", "familiar", "subtype", "anomaly_score", "anomalous", "hlac_score"),
    *("tissue_mm2", "model", "device", "delivery", "validated", "tissue"),
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LINES_PER_CHUNK = 500


def json_line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, default=datetime.isoformat) + "\n"


def csv_lines(records: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in chain([CSV_FIELDS], ([_cell(record[name]) for name in CSV_FIELDS] for record in records)):
        writer.writerow(row)
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def chunks(lines: Iterator[str]) -> Iterator[str]:
    while chunk := "".join(islice(lines, LINES_PER_CHUNK)):
        yield chunk


def duration(seconds: float) -> str:
    for unit, size_s in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size_s:
            return f"{seconds / size_s:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. The apostrophe keeps it text."""
    if isinstance(value, str) and (value.startswith(FORMULA_STARTS) or value.lstrip().startswith(FORMULA_STARTS)):
        return f"'{value}"
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
