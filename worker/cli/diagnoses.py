"""Commands for the lab's diagnoses."""

from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import typer

from worker.cli.options import AsJson, Config, DataDir, actor, err, open_context, out, table

# Drawing a table takes a millisecond for each row.
MAX_TABLE_ROWS = 1000

app = typer.Typer()
group = typer.Typer(help="The lab's diagnoses, by accession or barcode.", no_args_is_help=True)
app.add_typer(group, name="diagnoses")


@group.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A CSV with accession or container_id, and label.")],
    correct: Annotated[bool, typer.Option("--correct", help="Replace earlier diagnoses that differ.")] = False,
    as_json: AsJson = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Record diagnoses, before or after their scans arrive. Exits with 1 if a row was refused or is in conflict."""
    from worker.results.formats import json_line
    from worker.review.diagnosis_import import Importer, count_outcomes
    from worker.review.diagnosis_rows import LAYOUT, read_entries
    from worker.storage.diagnoses import Source

    context = open_context(config, data_dir)
    entries = read_entries(LAYOUT.read(file), context.settings.diagnosis_terms)
    outcomes = Importer(context.database, Source.COMMAND, actor(), correct).run(entries)
    if as_json:
        print("".join(json_line(asdict(outcome)) for outcome in outcomes), end="")
    else:
        for one in sorted((one for one in outcomes if one.reason), key=lambda one: one.needs_attention):
            written = ", ".join(repr(cell[:80]) for cell in (one.accession, one.container_id, one.label) if cell)
            print(f"Row {one.row} ({written}) is {one.effect}. {one.reason}")
    summary = (
        "{recorded} recorded, {corrected} corrected, {repeated} known already and {refused} refused. Of those that are "
        "kept, {matched} match a scan, {waiting} are unmatched and wait for theirs, and {conflicting} are in conflict."
    )
    err.print(summary.format(**count_outcomes(outcomes)))
    raise typer.Exit(any(outcome.needs_attention for outcome in outcomes))


@group.command("list")
def list_(
    show: Annotated[
        Literal["current", "matched", "waiting", "conflicting", "all"],
        typer.Option(help="`all` adds those that were replaced or withdrawn."),
    ] = "current",
    accession: Annotated[str, typer.Option(help="Only those with this accession number.")] = "",
    barcode: Annotated[str, typer.Option(help="Only those of this glass slide.")] = "",
    as_json: AsJson = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """List diagnoses, and whether each has found its scans."""
    from worker.results.formats import json_line
    from worker.review.diagnoses import DiagnosisFilters, find_all

    filters = DiagnosisFilters(show=show, accession=accession, barcode=barcode)
    found = find_all(open_context(config, data_dir).database, filters)
    if as_json:
        for diagnosis in found:
            print(json_line(asdict(diagnosis)), end="")
        return
    rows = (
        [
            *(one.id, one.accession, one.container_id, one.label, one.standing),
            *(one.recorded_at.astimezone().date(), one.recorded_by, one.standing.sentence),
        ]
        for one in islice(found, MAX_TABLE_ROWS)
    )
    out.print(table(["id", "accession", "barcode", "label", "standing", "recorded", "by", "reason"], rows))
    if next(found, None):
        err.print(f"These are the first {MAX_TABLE_ROWS:,}. --json lists all.")


@group.command()
def withdraw(
    ids: Annotated[list[int], typer.Argument(help="From `diagnoses list`.", min=1, max=2**31 - 1, metavar="ID...")],
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Take diagnoses back. They stay as history."""
    from worker.review import diagnoses

    database = open_context(config, data_dir).database
    for diagnosis_id in ids:
        diagnoses.withdraw(database, diagnosis_id, actor())
        err.print(f"Diagnosis {diagnosis_id} is withdrawn.")
