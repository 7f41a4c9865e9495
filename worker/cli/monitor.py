"""Commands that show the queue and the results."""

import sys
import time
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Group

from worker.cli.options import AsJson, Config, DataDir, actor, err, open_context, out, table

if TYPE_CHECKING:
    from worker.operating.queue_state import QueueState
    from worker.results.record import ServiceRecord

app = typer.Typer()

TABLE_ROWS = 200
WATCH_INTERVAL_S = 1


def _filter(words: str, metavar: str = "TEXT") -> Any:
    return typer.Option(help=words, metavar=metavar)


@app.command()
def status(
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: AsJson = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Show the queue, the workers, the watched folders, the destinations and what failed."""
    from worker.operating.overview import queue_state
    from worker.results.formats import json_line

    context = open_context(config, data_dir)
    while True:
        with context.database.read() as connection:
            state = queue_state(connection, context.settings)
        if as_json:
            print(json_line(state), end="", flush=True)
        else:
            with out:
                if watch:
                    out.clear()
                out.print(_describe(state))
        if not watch:
            return
        time.sleep(WATCH_INTERVAL_S)


@app.command()
def results(
    command: typer.Context,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    patient: Annotated[str | None, _filter("Patient ID.")] = None,
    accession: Annotated[str | None, _filter("Accession number.")] = None,
    barcode: Annotated[str | None, _filter("Container identifier of the glass slide.")] = None,
    since: Annotated[str | None, _filter("Received on or after.", "YYYY-MM-DD")] = None,
    until: Annotated[str | None, _filter("Received on or before.", "YYYY-MM-DD")] = None,
    status: Annotated[str | None, _filter("receiving, queued, running, analyzed, skipped or failed.")] = None,
    verdict: Annotated[str | None, _filter("malignant, benign or indeterminate.")] = None,
    diagnosis: Annotated[str | None, _filter("The lab's own: malignant, benign or normal.")] = None,
    anomalous: Annotated[bool | None, typer.Option("--anomalous/--not-anomalous", help="By the anomaly check.")] = None,
    needs_rescan: Annotated[
        bool | None, typer.Option("--needs-rescan/--needs-no-rescan", help="By the check of scan quality.")
    ] = None,
    min_score: Annotated[str | None, _filter("Lowest malignancy, from 0 to 1.", "X")] = None,
    sender: Annotated[str | None, _filter("AE title or token name.")] = None,
    model: Annotated[str | None, _filter("A bundle's name, or name@hash.")] = None,
    order: Annotated[str | None, _filter("suspicion (the default), newest or oldest.")] = None,
    limit: Annotated[int | None, typer.Option(help=f"At most so many. The table stops at {TABLE_ROWS}.", min=1)] = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """List results, most suspicious first."""
    from worker.operating.overview import file_paths
    from worker.results.filters import Filters, parse_filters
    from worker.results.formats import csv_lines, json_line
    from worker.results.queries import find_all
    from worker.storage.history import record_event

    if as_json and as_csv:
        raise typer.BadParameter("choose --json or --csv")
    filters = parse_filters(**{name: command.params[name] for name in Filters.model_fields})
    context = open_context(config, data_dir)
    records = islice(find_all(context.database, filters), limit)
    if as_json or as_csv:
        with context.database.write() as connection:
            record_event(connection, "export", detail=filters.summary, actor=actor())
        sys.stdout.writelines(map(json_line, records) if as_json else csv_lines(records))
        return
    shown = list(islice(records, limit or TABLE_ROWS))
    with context.database.read() as connection:
        print_results(shown, file_paths(connection, [record.id for record in shown]))
    if next(records, None):
        err.print("There are more. Use --limit, --csv or --json.")


def print_results(records: "list[ServiceRecord]", file_paths: dict[int, str] | None = None) -> None:
    def row(record: "ServiceRecord") -> Iterable[object]:
        yield from (record.id, record.patient_id, record.accession, record.verdict or record.status)
        yield from (record.malignancy, record.anomalous, record.delivery)
        yield " ".join(filter(None, [record.rescan_reason and f"Rescan: {record.rescan_reason}", record.reason]))
        if file_paths:
            yield file_paths.get(record.id)

    columns = ["id", "patient", "accession", "finding", "malignancy", "anomalous", "delivery", "reason"]
    out.print(table([*columns, "file"] if file_paths else columns, map(row, records)) if records else "No results.")


def _describe(state: "QueueState") -> Group:
    from worker.operating.attention import Removal
    from worker.results.formats import duration

    parts: list[Any] = [state.headline, *(f"- {problem}" for problem in state.problems), ""]
    parts.append("  ".join(f"{name} {count}" for name, count in state.counts.items()))
    if state.oldest_job_s is not None:
        parts.append(f"The oldest job has waited {duration(state.oldest_job_s)}.")
    if state.paused:
        parts.append("`histogate resume` ends the pause.")
    if state.disk_free_gb is not None:
        parts.append(f"{state.disk_free_gb:.0f} GB free.")
    has_files = any(scan.file_path for scan in state.failed)
    sections = {
        "workers": ["task", "name", "device", "heartbeat_s"],
        "destinations": ["name", "pending", "awaiting_release", "refused", "to_remove", "last_error"],
        "folders": ["name", "waiting", "ignored", "checked_s", "problem"],
        "running": ["slide_id", "progress", "attempts", "worker"],
        "receiving": ["id", "reason"],
        "failed": ["id", *(["sender", "file_path"] if has_files else []), "disk_mb", "reason"],
        "needs_attention": ["id", "disk_mb", "reason"],
        "troubled_deliveries": ["slide_id", "destination", "artifact", "status", "reason"],
        "to_release": ["slide_id", "verdict", "reason"],
    }
    for key, columns in sections.items():
        if entries := getattr(state, key):
            parts += [
                "",
                table(
                    columns,
                    ([getattr(entry, column) for column in columns] for entry in entries),
                    key.replace("_", " ").capitalize(),
                ),
            ]
            total = state.totals.get(key, 0)
            if key == "troubled_deliveries":
                total = state.totals["removals"] + state.totals["refused"]
            if total > len(entries):
                parts.append(f"There are {total - len(entries)} more, which the console's Queue page lists.")
    if any(scan.held_against_id for scan in state.failed):
        parts += ["", "`histogate pick ID` uses a held version, and `histogate discard ID` keeps the first."]
    for entry in (entry for entry in state.troubled_deliveries if isinstance(entry, Removal)):
        parts += [
            "",
            f"Remove from {entry.destination}: {entry.object}",
            f"Then: histogate removed {entry.slide_id} --delivery {entry.id}",
        ]
    return Group(*parts)
