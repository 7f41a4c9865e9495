"""The whole schema. A table is in `metadata` only once its module has been imported, so each is imported here."""

from worker.storage import case_search, case_tables, learning_tables, tables

__all__ = ["case_tables", "is_declared", "learning_tables", "metadata"]

metadata = tables.metadata


def is_declared(name: str | None, _kind: object, _parents: object) -> bool:
    """Alembic's `include_name`. It would otherwise offer to drop the search index."""
    return not (name or "").startswith(case_search.INDEX)
