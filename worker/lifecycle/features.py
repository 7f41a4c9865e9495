"""Which file holds a scan's features. Each function returns the files to remove once the transaction has committed."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, delete, insert

from worker.storage.learning_tables import slide_features


@dataclass(frozen=True)
class KeptFeatures:
    file_name: str
    size_bytes: int
    # Says how they were made.
    feature_key: str
    # What the header says, which is purged with the pixels.
    stains: Sequence[str]


def replace_features(connection: Connection, scan_id: int, kept: KeptFeatures | None) -> list[str]:
    """For each new result, so that features are always those of the result that stands."""
    replaced = drop_features(connection, [scan_id])
    if kept:
        connection.execute(insert(slide_features), {"id": scan_id, **asdict(kept)})
    return replaced


def drop_features(connection: Connection, scan_ids: Collection[int]) -> list[str]:
    dropped = delete(slide_features).where(slide_features.c.id.in_(scan_ids))
    return list(connection.scalars(dropped.returning(slide_features.c.file_name)))
