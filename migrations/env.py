"""Runs on the connection that `histogate db upgrade` hands over.

The `alembic` command hands over none. It gets a database in memory with every migration applied, so
`alembic revision --autogenerate` needs no set-up, and touches nobody's data.
"""

from typing import Any, Literal

from alembic import context
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import Connection, TypeDecorator, create_engine

from worker.storage.schema import is_declared, metadata


def apply_all_migrations(connection: Connection) -> None:
    migrating = MigrationContext.configure(connection, opts={"target_metadata": metadata})
    with Operations.context(migrating):
        for script in reversed(list(context.script.walk_revisions())):
            script.module.upgrade()
    migrating.stamp(context.script, "head")


def number_in_order(_context: object, _revision: object, scripts: list[Any]) -> None:
    """Revisions are compared by their numbers, to tell a database of a later release."""
    scripts[0].rev_id = f"{int(str(context.script.get_current_head())) + 1:04d}"


def render_plain_type(kind: str, item: Any, _context: object) -> str | Literal[False]:
    """A migration must not change when our own types do."""
    return f"sa.{item.impl!r}" if kind == "type" and isinstance(item, TypeDecorator) else False


def run(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        include_name=is_declared,
        render_as_batch=True,
        render_item=render_plain_type,
        process_revision_directives=number_in_order,
    )
    context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    context.config.print_stdout("This uses a database in memory. `histogate db upgrade` upgrades a real one.")
    with create_engine("sqlite://").begin() as scratch:
        apply_all_migrations(scratch)
        run(scratch)
