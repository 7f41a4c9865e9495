"""Finds cases by any part of their names and numbers, through a trigram index: FTS5's, or pg_trgm's."""

import re
import unicodedata
from collections.abc import Iterable

from sqlalchemy import Connection, column, literal_column, select, table

from pipeline.identifiers import spelling
from worker.storage.case_tables import case_texts

# The migration makes it, since the two databases have no way in common. SQLite's comes with tables of its own.
INDEX = "case_texts_index"
TRIGRAM = 3
# Unicode does not count a stroke as an accent.
_PLAIN = str.maketrans("øłđħ\u0131\u2018\u2019\u02bc", "oldhi'''")
_fts = table(INDEX, column("rowid"))


def words_of(texts: Iterable[str]) -> list[str]:
    """Without letter case and accents, and each once. They are stored, so a change here needs a migration."""
    decomposed = unicodedata.normalize("NFKD", spelling(" ".join(texts)))
    bare = "".join(letter for letter in decomposed if not unicodedata.combining(letter)).translate(_PLAIN)
    return sorted(set(re.findall(r"[^\s\0^=,]+", bare)))


def newest_matches(connection: Connection, typed: str, limit: int) -> list[int]:
    """The cases that hold every word, each as a part of any of theirs."""
    if not (words := words_of([typed])):
        return []
    query, newest = select(case_texts.c.id), case_texts.c.id.desc()
    indexed = [word for word in words if len(word) >= TRIGRAM]
    if indexed and connection.dialect.name == "sqlite":
        phrases = " ".join('"{}"'.format(word.replace('"', '""')) for word in indexed)
        query = query.select_from(_fts).join(case_texts, case_texts.c.id == _fts.c.rowid)
        query, newest = query.where(literal_column(INDEX).op("MATCH")(phrases)), _fts.c.rowid.desc()
    elif connection.dialect.name == "postgresql":
        # A plan that was made for a common word would read the whole table for a rare one.
        connection.exec_driver_sql("SET LOCAL plan_cache_mode = force_custom_plan")
    query = query.where(*(case_texts.c.words.contains(word, autoescape=True) for word in words))
    return list(connection.scalars(query.order_by(newest).limit(limit)))


def forget_deleted_words(connection: Connection) -> None:
    """FTS5 only marks a text as deleted, and keeps its trigrams. PostgreSQL's vacuum removes them."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"INSERT INTO {INDEX} ({INDEX}) VALUES ('rebuild')")
