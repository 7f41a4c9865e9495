"""Records as JSON lines, as CSV and as the webhook's notice."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import datetime
from itertools import chain, islice
from operator import attrgetter

from worker.results.record import ServiceRecord

_CSV_NUMBERS = {own.name: own.metadata["csv"] for own in fields(ServiceRecord) if own.metadata["csv"]}
CSV_FIELDS = sorted(_CSV_NUMBERS, key=_CSV_NUMBERS.__getitem__)
WEBHOOK_FIELDS = [own.name for own in fields(ServiceRecord) if own.metadata["webhook"]]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LINES_PER_CHUNK = 500


def json_line(record: object) -> str:
    """Of any dataclass."""
    return json.dumps(record, default=_plain) + "\n"


def webhook_notice(record: ServiceRecord) -> bytes:
    return json.dumps({name: getattr(record, name) for name in WEBHOOK_FIELDS}, default=_plain).encode()


def csv_lines(records: Iterable[ServiceRecord]) -> Iterator[str]:
    buffer, cells_of = io.StringIO(), attrgetter(*CSV_FIELDS)
    writer = csv.writer(buffer)
    for row in chain([CSV_FIELDS], (map(_cell, cells_of(record)) for record in records)):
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


def _plain(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else vars(value)


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. The apostrophe keeps it text."""
    if isinstance(value, str) and (value.startswith(FORMULA_STARTS) or value.lstrip().startswith(FORMULA_STARTS)):
        return f"'{value}"
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
