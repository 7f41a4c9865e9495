"""One installation: its settings, database and spool."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from worker.config.settings import Settings
from worker.storage.database import Database, database_url
from worker.storage.spool import Spool, data_folder


@dataclass
class Context:
    settings: Settings
    database: Database

    @classmethod
    def open(cls, settings: Settings) -> Self:
        return cls(settings, Database(database_url(settings)).check())

    @classmethod
    def create(cls, settings: Settings) -> Self:
        """Sets up an empty database, but leaves the upgrade of a used one to its operator."""
        data_folder(settings)
        database = Database(database_url(settings))
        return cls(settings, database.upgrade() if database.revision() is None else database.check())

    @cached_property
    def spool(self) -> Spool:
        return Spool(self.settings)
