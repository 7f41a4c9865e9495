"""The filters that the console, the API and the command line share, as people type them."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pipeline.errors import HistogateError
from worker.storage.states import Status

BAD_CURSOR = "cursor: pass on the value that the previous page gave."
Parsed = TypeVar("Parsed", bound=BaseModel)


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
    diagnosis: Literal["malignant", "benign", "normal"] | None = Field(None, description="The lab's own diagnosis")
    anomalous: bool | None = None
    needs_rescan: bool | None = Field(None, description="Either value leaves out scans whose quality was not checked")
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
        return typed_filters(given, any_case=("status", "verdict", "diagnosis", "order"))

    @model_validator(mode="after")
    def _days_in_order(self) -> "Filters":
        if self.since and self.until and self.since > self.until:
            raise ValueError("since is later than until")
        return self


def typed_filters(given: Mapping[str, object], any_case: Sequence[str]) -> dict[str, object]:
    """An empty form field is no filter."""
    typed = {name: entry for name, entry in given.items() if entry is not None and str(entry).strip()}
    if any("\0" in str(entry) for entry in typed.values()):
        raise ValueError("a filter cannot hold a null character")
    return typed | {name: str(typed[name]).strip().lower() for name in any_case if name in typed}


def parse_filters(**given: object) -> Filters:
    return parse_query(Filters, given)


def parse_query(kind: type[Parsed], given: Mapping[str, object]) -> Parsed:
    try:
        return kind.model_validate(given)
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
