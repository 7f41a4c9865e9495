"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, create_engine, event, func, make_url, select
from sqlalchemy.exc import DBAPIError

from pipeline.errors import HistogateError
from worker.config.settings import Settings

# By its place and not by its name, which another package on the path may have too.
MIGRATIONS = Path(__file__).parents[2] / "migrations"
Item = TypeVar("Item")

LAST_STEPS = "last steps"
SQLITE_FILE = "histogate.db"
SQLITE_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")


class DatabaseError(HistogateError):
    """The database cannot be reached, or its revision is not ours."""


def database_url(settings: Settings) -> str:
    return settings.database_url or f"sqlite:///{settings.data_dir / SQLITE_FILE}"


@cache
def head_revision() -> str | None:
    return ScriptDirectory(MIGRATIONS).get_current_head()


class Database:
    def __init__(self, url: str) -> None:
        parsed = make_url(url)
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self.file = Path(parsed.database or "") if self.is_sqlite else None
        self.name = parsed.set(query={}).render_as_string(hide_password=True)
        # Parameters hold patient data, so they are kept out of error messages.
        self.engine = create_engine(
            parsed if self.is_sqlite else parsed.set(drivername="postgresql+psycopg"),
            hide_parameters=True,
            pool_pre_ping=not self.is_sqlite,
            connect_args={"timeout": 30, "isolation_level": None} if self.is_sqlite else {"connect_timeout": 5},
        )
        # SQLite's own wait sleeps in steps of up to 100 ms. Threads of one process queue here instead.
        self._write_lock: AbstractContextManager[object] = threading.Lock() if self.is_sqlite else nullcontext()
        weakref.finalize(self, self.engine.dispose)
        event.listen(self.engine, "connect", _apply_pragmas if self.is_sqlite else _close_with_pool)

    def read(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._write_lock, self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            last_steps: dict[Callable[[Connection, set[Any]], None], set[Any]] = {}
            connection.info[LAST_STEPS] = last_steps
            yield connection
            del connection.info[LAST_STEPS]
            for step, items in last_steps.items():
                step(connection, items)

    def revision(self) -> str | None:
        if self.file and not self.file.exists():
            return None
        try:
            with self.read() as connection:
                return MigrationContext.configure(connection).get_current_revision()
        except DBAPIError as error:
            cause = str(error.orig).splitlines()[0]
            raise DatabaseError(f"Cannot open the database {self.name}: {cause}") from error

    def known_revision(self) -> str:
        """Ours, or one that we can upgrade."""
        revision = self.revision()
        if revision is None:
            raise DatabaseError(
                f"There is no Histogate database at {self.name}. Give the --data-dir or --config that the "
                "service uses, or create one with `histogate db upgrade`."
            )
        self._refuse_newer(revision)
        return revision

    def check(self) -> "Database":
        if (revision := self.known_revision()) != head_revision():
            raise DatabaseError(f"The database has revision {revision}. Back it up and run `histogate db upgrade`.")
        return self

    def upgrade(self, target: str = "head") -> "Database":
        if (revision := self.revision()) in (target, head_revision()):
            return self
        self._refuse_newer(revision)
        if self.file:
            self.file.touch(0o600)
        with self._changing_schema() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, target)
        return self

    @contextmanager
    def _changing_schema(self) -> Iterator[Connection]:
        """SQLite changes a table by dropping it, which would cascade to every row that points there."""
        with self._write_lock, self.engine.begin() as connection:
            if self.is_sqlite:
                # No later transaction may get this connection.
                connection.detach()
                connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            lock(connection, "schema")
            yield connection

    def _refuse_newer(self, revision: str | None) -> None:
        if revision and revision > (head := str(head_revision())):
            raise DatabaseError(
                f"The database has revision {revision}, and this release knows only {head}. Upgrade Histogate."
            )


def batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    """A statement takes only so many parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))


def before_commit(connection: Connection, step: Callable[[Connection, set[Item]], None], items: Iterable[Item]) -> None:
    """Within `Database.write`. The step runs once, with all the items that the transaction gave it."""
    if new := set(items):
        connection.info[LAST_STEPS].setdefault(step, set()).update(new)


def lock(connection: Connection, name: str) -> None:
    """Held until the transaction ends. On SQLite a write transaction is alone already."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))


def _close_with_pool(connection: Any, record: object) -> None:
    """A connection that is in use while its pool is disposed of goes back to that pool, which nothing closes again."""
    weakref.finalize(record, connection.close).atexit = False


def _apply_pragmas(connection: Any, _record: object) -> None:
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
