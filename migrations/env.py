"""Runs on the connection that `histogate db upgrade` hands over."""

from alembic import context

from worker.storage.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
