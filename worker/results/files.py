"""A result's stored files."""

from sqlalchemy import Connection, select

from worker.storage.history import NotFoundError
from worker.storage.tables import output_files, results


def load_file(connection: Connection, result_id: int, name: str) -> tuple[int, bytes]:
    """The slide's id, and the file's content."""
    stored = select(results.c.slide_id, output_files.c.content).join_from(output_files, results)
    found = connection.execute(stored.where(results.c.id == result_id, output_files.c.name == name)).first()
    if found is None:
        raise NotFoundError(f"Result {result_id} has no such file.")
    return found.slide_id, found.content
