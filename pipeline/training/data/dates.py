"""Reads a spreadsheet's column of dates."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import date, timedelta

FORMATS = (
    *("%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%Y %m", "%Y"),
)
# A date that has lost its format shows as a count of days.
SERIAL, SPREADSHEET_EPOCH = re.compile(r"[34]\d{4}([.,]\d+)?"), date(1899, 12, 30)
TIME = re.compile(r"[T ]+\d{1,2}:\d\d.*")


def read_dates(cells: Collection[str]) -> dict[str, date]:
    """In the one format that fits most cells. Where 01/02 could be either way, the shorter period wins."""

    def read_as(form: str) -> dict[str, date]:
        days = {}
        for cell in set(cells):
            with suppress(ValueError):
                days[cell] = date(*time.strptime(re.sub(r"\W+", " ", TIME.sub("", cell)).strip(), form)[:3])
        return days

    serials = {cell: SPREADSHEET_EPOCH + timedelta(int(cell[:5])) for cell in cells if SERIAL.fullmatch(cell)}
    readings = filter(None, [serials, *map(read_as, FORMATS)])
    return min(readings, key=lambda days: (-len(days), max(days.values()) - min(days.values())), default={})
