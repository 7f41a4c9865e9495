"""Reads a table as people save it from a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import HistogateError

MAX_TITLE_LINES = 20
# How .xlsx and .ods files begin, and how .xls files do.
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SAVE_AS_CSV = 'Save it as "CSV UTF-8".'
TOO_MANY_CELLS = "it has more cells than the header. Put quotes around values that hold the separator"


class SpreadsheetError(HistogateError):
    """The file as a whole cannot be read."""


class SheetRow(NamedTuple):
    # As a spreadsheet shows it.
    number: int
    # Stripped, for each of the layout's columns that the file has.
    cells: dict[str, str]
    has_too_many_cells: bool


@dataclass(frozen=True)
class Layout:
    # What each column may be called. Where a header has several of its names, the first counts.
    columns: Mapping[str, tuple[str, ...]]
    # The header must have one column of each group.
    required: tuple[tuple[str, ...], ...]
    max_bytes: int
    # Of two such columns with one name, the left one counts. Any other would be a guess.
    may_repeat: tuple[str, ...] = ()

    def read(self, path: Path) -> Iterator[SheetRow]:
        try:
            with path.open("rb") as file:
                return self.parse(file.read(self.max_bytes + 1), str(path))
        except OSError as error:
            raise SpreadsheetError(f"Cannot read {path}: {error.strerror}.") from error

    def parse(self, content: bytes, name: str) -> Iterator[SheetRow]:
        """`name` starts the messages. Empty rows and repeats of the header are passed over."""
        if len(content) > self.max_bytes:
            raise SpreadsheetError(f"{name} is larger than {self.max_bytes // 2**20} MB, which is the limit.")
        if content.startswith(WORKBOOK_STARTS):
            raise SpreadsheetError(f"{name} is a workbook, such as .xlsx. {SAVE_AS_CSV}")
        try:
            yield from self._rows(content.decode("utf-8-sig"), name)
        except UnicodeDecodeError:
            raise SpreadsheetError(f"{name} is not CSV text in UTF-8. {SAVE_AS_CSV}") from None
        except csv.Error:
            raise SpreadsheetError(f"{name} is not CSV text, or a quote in it is never closed. {SAVE_AS_CSV}") from None

    def _rows(self, text: str, name: str) -> Iterator[SheetRow]:
        header, records = self._find_header(text, name)
        places = self._places(header)
        for column, place in places.items():
            if header.count(header[place]) > 1 and column not in self.may_repeat:
                raise SpreadsheetError(f"{name} has two columns named {header[place]}.")
        width = max(index for index, column in enumerate(header) if column) + 1
        number, record = 0, header
        for number, record in records:
            cells = [cell.strip() for cell in record]
            if any(cells) and not (_plain(cells[0]) == header[0] and list(map(_plain, cells)) == header):
                known = {column: cells[place] if place < len(cells) else "" for column, place in places.items()}
                yield SheetRow(number, known, any(cells[width:]))
        if record:
            raise SpreadsheetError(f"{name} has a quote in row {number} that is never closed.")

    def _find_header(self, text: str, name: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
        """The header is the first line that names the required columns, and it shows the separator."""
        missing = groups = [" or ".join(group) for group in self.required]
        for delimiter in ",;\t|":
            # The added line is the last record, unless an open quote has swallowed it.
            lines = io.StringIO(f"{text}\n\n", newline=None)
            records = enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1)
            for _, record in islice(records, MAX_TITLE_LINES):
                header = list(map(_plain, record))
                lacking = [" or ".join(group) for group in self.required if not self._places(header).keys() & group]
                if not (missing := min(missing, lacking, key=len)):
                    return header, records
        raise SpreadsheetError(
            f"{name} needs a header with {', '.join(groups[:-1])} and {groups[-1]}. It lacks {', '.join(missing)}."
        )

    def _places(self, header: list[str]) -> dict[str, int]:
        return {
            column: header.index(name)
            for column, names in self.columns.items()
            for name in reversed(names)
            if name in header
        }


def _plain(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().strip("\ufeff").casefold())
