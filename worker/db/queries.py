"""Result records. The console, the API and the command line all read them through here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from sqlalchemy import ColumnElement, Connection, Select, column, select, table, tuple_

from pipeline.errors import HistogateError
from worker.db.database import Database
from worker.db.history import NotFoundError
from worker.db.tables import Status, UtcTime, regions, results, slides, studies

Record = dict[str, Any]

EXPORT_PAGE_SIZE = 2000
MAX_ID = 2**31 - 1
RECORD_FIELDS = (
    *("id", "source", "patient_id", "patient_name", "accession", "container_id", "study_uid", "sender", "received_at"),
    *("status", "verdict", "reason", "malignancy", "familiar", "subtype", "anomaly_score", "anomalous", "hlac_score"),
    *("tissue_mm2", "unread_mm2", "corrupt_tiles", "width_px", "height_px", "notes", "model", "device", "seconds"),
    *("delivery", "delivery_reason", "result_id", "supersedes_id", "analyzed_at"),
)
_TYPES = {own.name: own.type for own in (*slides.c, *results.c)} | {"analyzed_at": UtcTime()}
# The view is defined in the migration.
current_results = table("current_results", *(column(name, _TYPES.get(name)) for name in RECORD_FIELDS))


class FilterError(HistogateError):
    """A filter or cursor makes no sense."""


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    patient: str | None = Field(None, description="Patient ID, exactly")
    accession: str | None = Field(None, description="Accession number, exactly")
    barcode: str | None = Field(None, description="Container identifier of the glass slide, exactly")
    since: date | None = Field(
        None, description="Received on or after this day", ge=date(1970, 1, 2), le=date(9000, 1, 1)
    )
    until: date | None = Field(
        None, description="Received on or before this day", ge=date(1970, 1, 2), le=date(9000, 1, 1)
    )
    status: Status | None = None
    verdict: Literal["malignant", "benign", "indeterminate"] | None = None
    anomalous: bool | None = None
    min_score: float | None = Field(None, ge=0, le=1, description="Lowest malignancy; leaves out unfamiliar images")
    sender: str | None = Field(None, description="AE title or token name")
    model: str | None = Field(None, description="A bundle's name, or name@hash")
    order: Literal["suspicion", "newest", "oldest"] = "suspicion"

    @property
    def summary(self) -> str:
        """For the audit trail, which holds no patient data: the filters' names without their values."""
        return f"Filters: {', '.join(sorted(self.model_fields_set)) or 'none'}."

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: dict[str, Any]) -> dict[str, Any]:
        """An empty form field is no filter."""
        typed = {name: entry for name, entry in given.items() if entry is not None and str(entry).strip()}
        if any("\0" in str(entry) for entry in typed.values()):
            raise ValueError("a filter cannot hold a null character")
        return typed | {
            name: str(typed[name]).strip().lower() for name in ("status", "verdict", "order") if name in typed
        }

    @model_validator(mode="after")
    def _days_in_order(self) -> "Filters":
        if self.since and self.until and self.since > self.until:
            raise ValueError("since is later than until")
        return self


def parse_filters(**given: Any) -> Filters:
    try:
        return Filters(**given)
    except ValidationError as error:
        raise FilterError(explain_problems(error.errors())) from None


def explain_problems(problems: Sequence[Any]) -> str:
    def explain(problem: Any) -> str:
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"].startswith("date_"):
            message = "write the day as YYYY-MM-DD"
        elif problem["type"] == "extra_forbidden":
            message = "there is no such filter"
        return ": ".join([*map(str, problem["loc"][-1:]), f"{message}."])

    return " ".join(map(explain, problems))


def find_page(
    connection: Connection, filters: Filters, limit: int, cursor: str | None = None
) -> tuple[list[Record], str | None]:
    """Also returns the cursor of the next page, if there is one."""
    found = connection.execute(_ordered(_matching(connection, filters), filters, cursor).limit(limit + 1)).all()
    next_cursor = f"{found[limit - 1].suspicion!r}_{found[limit - 1].id}" if len(found) > limit else None
    return load_records(connection, [row.id for row in found[:limit]]), next_cursor


def find_all(database: Database, filters: Filters) -> Iterator[Record]:
    """Page by page, so that neither memory nor a transaction grows with the export."""
    cursor = None
    while True:
        with database.read() as connection:
            records, cursor = find_page(connection, filters, EXPORT_PAGE_SIZE, cursor)
        yield from records
        if cursor is None:
            return


def load_record(connection: Connection, slide_id: int) -> Record:
    if not (records := load_records(connection, [slide_id])):
        raise NotFoundError(f"There is no slide {slide_id}.")
    return records[0]


def load_records(connection: Connection, slide_ids: Sequence[int]) -> list[Record]:
    rows = connection.execute(select(current_results).where(current_results.c.id.in_(slide_ids)))
    records = {row.id: dict(zip(RECORD_FIELDS, row, strict=True)) for row in rows}
    result_ids = [record["result_id"] for record in records.values() if record["result_id"]]
    own_regions = defaultdict(list)
    for region in connection.execute(
        select(regions).where(regions.c.result_id.in_(result_ids)).order_by(regions.c.id)
    ).mappings():
        own_regions[region["result_id"]].append(
            {name: region[name] for name in region if name not in ("id", "result_id")}
        )
    for record in records.values():
        record["regions"] = own_regions[record["result_id"]]
    return [records[slide_id] for slide_id in slide_ids if slide_id in records]


def load_case(connection: Connection, slide_id: int) -> Record:
    """All scans of the slide's study and patient, under their worst finding."""
    own = load_record(connection, slide_id)
    same_study = (studies.c.study_uid == own["study_uid"]) & (studies.c.patient_id == own["patient_id"])
    members = select(slides.c.id).join(studies).where(same_study if own["study_uid"] else slides.c.id == slide_id)
    records = load_records(
        connection, connection.scalars(members.order_by(slides.c.suspicion.desc(), slides.c.id)).all()
    )
    verdicts = {record["verdict"] for record in records if record["status"] != Status.SKIPPED}
    finding = "benign" if verdicts == {"benign"} else "indeterminate"
    return {
        **{name: own[name] for name in ("study_uid", "patient_id", "patient_name", "accession")},
        "finding": "malignant" if "malignant" in verdicts else finding,
        "analyzed_count": sum(record["status"] == Status.ANALYZED for record in records),
        "slides": records,
    }


def _matching(connection: Connection, filters: Filters) -> Select[Any, Any]:
    equalities = {
        slides.c.container_id: filters.barcode,
        slides.c.status: filters.status,
        slides.c.verdict: filters.verdict,
        slides.c.anomalous: filters.anomalous,
        slides.c.sender: filters.sender,
    }
    conditions: list[ColumnElement[bool]] = [own == wanted for own, wanted in equalities.items() if wanted is not None]
    for own, wanted in ((studies.c.patient_id, filters.patient), (studies.c.accession, filters.accession)):
        if wanted is not None:
            conditions.append(slides.c.study_id.in_(select(studies.c.id).where(own == wanted)))
    if filters.since:
        conditions.append(slides.c.received_at >= _midnight(filters.since))
    if filters.until:
        conditions.append(slides.c.received_at < _midnight(filters.until + timedelta(days=1)))
    if filters.min_score is not None:
        conditions.append(slides.c.score >= filters.min_score)
    if filters.model:
        named = [model for model in known_models(connection) if filters.model in (model, model.partition("@")[0])]
        conditions.append(slides.c.model.in_(named))
    return select(slides.c.id, slides.c.suspicion).where(*conditions)


def known_models(connection: Connection) -> list[str]:
    """Hops along the index; DISTINCT would read all of it."""
    models = [""]
    while model := connection.scalar(
        select(slides.c.model).where(slides.c.model > models[-1]).order_by(slides.c.model).limit(1)
    ):
        models.append(model)
    return models[1:]


def _ordered(query: Select[Any, Any], filters: Filters, cursor: str | None) -> Select[Any, Any]:
    keys = [slides.c.suspicion, slides.c.id] if filters.order == "suspicion" else [slides.c.id]
    ascending = filters.order == "oldest"
    if cursor:
        try:
            suspicion, last_id = cursor.split("_")
            last = [float(suspicion), min(abs(int(last_id)), MAX_ID)][-len(keys) :]
        except ValueError:
            raise FilterError("cursor: pass on the value that the previous page gave.") from None
        query = query.where(tuple_(*keys) > tuple_(*last) if ascending else tuple_(*keys) < tuple_(*last))
    return query.order_by(*(key if ascending else key.desc() for key in keys))


def _midnight(day: date) -> datetime:
    """In the server's time zone, in which the console also shows times."""
    return datetime.combine(day, time()).astimezone()
