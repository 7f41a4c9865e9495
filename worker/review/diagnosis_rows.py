"""Reads diagnoses as a lab writes them: in its own terms, from a spreadsheet."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from pipeline.identifiers import spelling
from pipeline.model.card import Label
from pipeline.spreadsheet import TOO_MANY_CELLS, Layout, SheetRow, SpreadsheetError
from worker.config.diagnosis_terms import DiagnosisTerms
from worker.storage.identifiers import Identifiers

MAX_ROWS = 100_000
MAX_IDENTIFIER_LENGTH = 64
LAYOUT = Layout(
    columns={
        "accession": ("accession", "accession_number", "accession_no"),
        "container_id": ("container_id", "barcode"),
        "label": ("label", "diagnosis"),
        # A column that is just called "patient" often holds the name.
        "patient_id": ("patient_id", "mrn"),
    },
    required=(("accession", "container_id"), ("label",)),
    max_bytes=20 * 2**20,
)
# Exports write ="007" or '007 to keep a spreadsheet from making it a number.
KEPT_AS_TEXT = re.compile(r"=\"(.*)\"|'(.*)")
SCIENTIFIC = re.compile(r"\d([.,]\d+)?e\+\d+|\d[.,]\d+e-?\d+", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mrz|mai|okt|dez)[a-z]*"
# A lab's numbers may really look so, and such a row is kept. If no scan has it, the user hears the likely cause.
RESHAPED = {
    "a date": re.compile(
        rf"(\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}|\d\d?[-/. ]+{_MONTH}([-/. ]\d+)?|{_MONTH}[-/. ]\d+)([ t]\d+:.*)?"
    ),
    "a formatted number": re.compile(r"\d{1,3}([,.' ]\d{3})+|\d{15}0+"),
}
AS_TEXT = "Format the column as text, and fill it again from its source."


@dataclass(frozen=True)
class Entry:
    row: int
    identifiers: Identifiers
    # The label as it was written.
    term: str
    label: Label | None
    # Why it cannot be recorded.
    problem: str | None = None


def read_entries(rows: Iterable[SheetRow], terms: DiagnosisTerms) -> list[Entry]:
    entries = [_entry(row, terms) for row in islice(rows, MAX_ROWS + 1)]
    if len(entries) > MAX_ROWS:
        raise SpreadsheetError(f"There are more than {MAX_ROWS:,} rows, which is the limit. Import them in parts.")
    if not entries:
        raise SpreadsheetError("There is no diagnosis in it.")
    return entries


def likely_damage(named: Identifiers) -> str | None:
    written = spelling(named.container_id or named.accession)
    shape = next((shape for shape, pattern in RESHAPED.items() if pattern.fullmatch(written)), None)
    return shape and f"It looks as if a spreadsheet made it {shape}. {AS_TEXT}"


def _entry(row: SheetRow, terms: DiagnosisTerms) -> Entry:
    cells = {name: _identifier(row.cells.get(name, "")) for name in Identifiers.__dataclass_fields__}
    named, term = Identifiers(**cells), row.cells.get("label", "")
    labels = terms.labels_of(term)
    problems = [
        f"This row cannot be read: {TOO_MANY_CELLS}." if row.has_too_many_cells else None,
        None if named.match_key else "It has neither an accession nor a container_id.",
        *(_flaw(name, written) for name, written in cells.items()),
        None if term else "Its label is empty.",
        None if labels else "Its label is not normal, benign or malignant, nor in the setting diagnosis_terms.",
        f"The setting diagnosis_terms makes its label {' and '.join(labels)}." if len(labels) > 1 else None,
    ]
    problem = next(filter(None, problems), None)
    return Entry(row.number, named, term, None if problem else labels[0], problem)


def _identifier(cell: str) -> str:
    written = (kept[1] or kept[2] or "") if (kept := KEPT_AS_TEXT.fullmatch(cell)) else cell
    return " ".join(written.split()) if spelling(written) else ""


def _flaw(name: str, written: str) -> str | None:
    if SCIENTIFIC.fullmatch(written):
        return f"A spreadsheet has rounded its {name} to scientific notation. {AS_TEXT}"
    if len(written) > MAX_IDENTIFIER_LENGTH or not spelling(written).isprintable():
        return f"Its {name} is longer than {MAX_IDENTIFIER_LENGTH} characters, or has one that cannot be printed."
    return None
