"""The whole schema. A table is in `metadata` only once its module has been imported, so each is imported here."""

from worker.storage import learning_tables, tables

__all__ = ["learning_tables", "metadata"]

metadata = tables.metadata
