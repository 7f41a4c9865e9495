"""Copies every row from one database to another of the same revision, whatever their kinds."""

from sqlalchemy import Connection, Table, column, func, insert, inspect, select, table, text, update

from pipeline.errors import HistogateError
from worker.storage.database import Database
from worker.storage.learning_tables import diagnoses
from worker.storage.schema import metadata
from worker.storage.tables import annotation_pictures, output_files, scans, workers

ROWS_AT_ONCE, ARTIFACTS_AT_ONCE = 5000, 50


def require_empty(database: Database) -> None:
    with database.read() as connection:
        if connection.scalar(select(scans.c.id).limit(1)):
            raise HistogateError(f"{database.name} holds slides already. Use an empty database.")
        if inspect(connection).has_table(diagnoses.name) and connection.scalar(select(diagnoses.c.id).limit(1)):
            raise HistogateError(f"{database.name} holds diagnoses already. Use an empty database.")


def copy_rows(source: Database, target: Database) -> None:
    """One snapshot of the source, in one transaction of the target."""
    require_empty(target)
    with source.read() as reading, target.write() as writing:
        if source.is_sqlite:
            reading.exec_driver_sql("BEGIN")
        else:
            reading.execution_options(isolation_level="REPEATABLE READ")
        present = [declared for declared in metadata.sorted_tables if inspect(writing).has_table(declared.name)]
        for declared in reversed(present):
            writing.execute(declared.delete())
        for declared in present:
            if declared is not workers:
                _copy_table(declared, reading, writing)


def _copy_table(declared: Table, reading: Connection, writing: Connection) -> None:
    # An earlier revision has other columns than are declared.
    types = {found["name"]: found["type"] for found in inspect(writing).get_columns(declared.name)}
    types |= {own.name: own.type for own in declared.c if own.name in types}
    names, stored = set(types), table(declared.name, *(column(*entry) for entry in types.items()))
    # A row may point to a later one of its own table, so those columns are filled last.
    links = names & {key.parent.name for key in declared.foreign_keys if key.column.table is declared}
    size = ARTIFACTS_AT_ONCE if declared in (output_files, annotation_pictures) else ROWS_AT_ONCE
    rows = reading.execute(select(stored).order_by(stored.c.id).execution_options(yield_per=size)).mappings()
    for batch in rows.partitions(size):
        writing.execute(insert(stored), [dict(row) | dict.fromkeys(links) for row in batch])
    for link in links:
        for row_id, linked_id in reading.execute(select(stored.c.id, stored.c[link]).where(stored.c[link] > 0)).all():
            writing.execute(update(stored).where(stored.c.id == row_id).values({link: linked_id}))
    if writing.dialect.name == "postgresql" and (last_id := writing.scalar(select(func.max(stored.c.id)))):
        writing.execute(
            text("SELECT setval(pg_get_serial_sequence(:name, 'id'), :id)"), {"name": declared.name, "id": last_id}
        )
