"""The API for cases. Any of a case's slides names it."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field, field_validator

from pipeline.model.card import Label
from worker.lifecycle.sign_offs import Opinion
from worker.results.cases import Case, load_case
from worker.results.worklist import CasePage, CaseQuery, find_cases
from worker.review import sign_offs
from worker.web.access import OwnContext, Reviewer, Viewer, audit
from worker.web.api import RowId

router = APIRouter(prefix="/api")

MAX_COMMENT_LENGTH = 4000


class Seen(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    seen: str = Field(max_length=64, description="The case's `seen`. If the case has changed since, 409")


class Signing(Seen):
    agrees: bool | None = Field(None, description="With the case's finding. Needed unless that is indeterminate")
    diagnosis: Label | None = Field(None, description="Null closes the case without one")
    comment: str = Field("", max_length=MAX_COMMENT_LENGTH)
    taken_from: str | None = Field(None, description="Whoever else has taken the case. Otherwise that gives 409")

    @field_validator("comment", mode="before")
    @classmethod
    def _as_typed(cls, comment: object) -> object:
        """A browser counts a line break as one character, and sends two. PostgreSQL stores no null character."""
        return comment.replace("\r\n", "\n").replace("\0", "") if isinstance(comment, str) else comment or ""


@router.get("/cases")
def list_cases(context: OwnContext, user: Viewer, query: Annotated[CaseQuery, Query()]) -> CasePage:
    """One page of the worklist: open cases by urgency, and then closed ones, the latest first."""
    with context.database.read() as connection:
        page = find_cases(connection, query, user.name)
    audit(context, user, "search", detail=f"Cases: {query.shown}{', by text' if query.q else ''}.")
    return page


@router.get("/results/{slide_id}/case")
def get_case(context: OwnContext, user: Viewer, slide_id: RowId) -> Case:
    """The slides and still images of the same patient and study or accession, under their worst finding."""
    case = load_case(context, slide_id)
    audit(context, user, "view", slide_id, "The case.")
    return case


@router.post("/results/{slide_id}/case/take", status_code=204)
def take_case(context: OwnContext, user: Reviewer, slide_id: RowId, taken_from: str | None = None) -> None:
    """If someone else has it, the answer is 409 unless `taken_from` names them."""
    sign_offs.take(context.database, slide_id, user.name, taken_from)


@router.post("/results/{slide_id}/case/hand-back", status_code=204)
def hand_back_case(context: OwnContext, user: Reviewer, slide_id: RowId) -> None:
    sign_offs.hand_back(context.database, slide_id, user.name)


@router.post("/results/{slide_id}/case/sign-off", status_code=204)
def sign_off_case(context: OwnContext, user: Reviewer, slide_id: RowId, body: Signing) -> None:
    """Closes the case until a new slide or result comes."""
    opinion = Opinion(body.agrees, body.diagnosis, body.comment)
    sign_offs.sign_off(context.database, slide_id, user.name, body.seen, opinion, body.taken_from)


@router.post("/results/{slide_id}/case/reopen", status_code=204)
def reopen_case(context: OwnContext, user: Reviewer, slide_id: RowId, body: Seen) -> None:
    """Withdraws its sign-off, which stays as history."""
    sign_offs.reopen(context.database, slide_id, user.name, body.seen)
