"""The worklist, the list of slides and the page of a case."""

from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from pipeline.errors import HistogateError
from worker.auth.tokens import User
from worker.context import Context
from worker.results.cases import not_opened_by, release_doubts
from worker.results.filters import FilterError, Filters, explain_problems, parse_query
from worker.results.search import known_models, previous_cursor
from worker.results.worklist import CaseQuery, View, count_cases, count_on_tab, open_tissues
from worker.review.sign_offs import CaseConflictError
from worker.web import api, cases
from worker.web.access import OwnContext, Reviewer, Viewer
from worker.web.pages import render

router = APIRouter(include_in_schema=False)

Typed = Annotated[str, Form()]


@router.get("/")
def worklist(request: Request, context: OwnContext, user: Viewer) -> Response:
    """With a filter for slides, it is their list."""
    given = dict(request.query_params)
    if given.keys() & {*Filters.model_fields, "cursor"}:
        return slides(request, context, user, parse_query(api.PageQuery, given))
    signed = given.pop("signed", "")
    query = parse_query(CaseQuery, given)
    with context.database.read() as connection:
        tissues, counted = open_tissues(connection), (View.OPEN, View.MINE, View.RELEASE, View.RESCAN)
        counts = {view: count_on_tab(connection, view, user.name) for view in counted}
        has_any = bool(count_cases(connection, [], 1))
    shown = {"tissues": tissues, "counts": counts, "has_any": has_any}
    asked = query.model_dump(mode="json", exclude_defaults=True, exclude={"after", "before"})
    page = cases.list_cases(context, user, query)
    return render(request, "worklist", 200, found=page, query=query, asked=asked, signed=signed, **shown)


@router.get("/slides")
def slides(request: Request, context: OwnContext, user: Viewer, query: Annotated[api.PageQuery, Query()]) -> Response:
    with context.database.read() as connection:
        models = known_models(connection)
        previous = previous_cursor(connection, query, query.limit, query.cursor) if query.cursor else None
    asked = {name: given for name, given in request.query_params.items() if given and name not in ("cursor", "limit")}
    page = api.list_results(context, user, query)
    return render(request, "slides", asked=asked, models=models, query=query, previous_cursor=previous, **vars(page))


@router.get("/slides/{slide_id}/case")
def case(request: Request, context: OwnContext, user: Viewer, slide_id: api.RowId) -> Response:
    return _case_page(request, context, user, slide_id)


@router.post("/slides/{slide_id}/case/take")
def take(
    request: Request, context: OwnContext, user: Reviewer, slide_id: api.RowId, taken_from: Typed = ""
) -> Response:
    try:
        cases.take_case(context, user, slide_id, taken_from or None)
    except CaseConflictError as error:
        return _case_page(request, context, user, slide_id, error)
    return RedirectResponse(f"/slides/{slide_id}/case", 303)


@router.post("/slides/{slide_id}/case/hand-back")
def hand_back(context: OwnContext, user: Reviewer, slide_id: api.RowId) -> Response:
    cases.hand_back_case(context, user, slide_id)
    return RedirectResponse("/", 303)


@router.post("/slides/{slide_id}/case/sign-off")
def sign_off(
    request: Request,
    context: OwnContext,
    user: Reviewer,
    slide_id: api.RowId,
    seen: Typed = "",
    agrees: Typed = "",
    diagnosis: Typed = "",
    comment: Typed = "",
    taken_from: Typed = "",
) -> Response:
    """A refusal shows the case as it is now, with what the reviewer had typed."""
    typed = {"agrees": agrees, "diagnosis": diagnosis, "comment": comment, "taken_from": taken_from}
    try:
        body = cases.Signing.model_validate({name: entry or None for name, entry in typed.items()} | {"seen": seen})
        cases.sign_off_case(context, user, slide_id, body)
    except ValidationError as error:
        return _case_page(request, context, user, slide_id, FilterError(explain_problems(error.errors())), typed)
    except CaseConflictError as error:
        # The answers were about another state of the case, so they have to be given again.
        return _case_page(request, context, user, slide_id, error, {"comment": comment})
    except HistogateError as error:
        return _case_page(request, context, user, slide_id, error, typed)
    return RedirectResponse(f"/?{urlencode({'signed': slide_id})}", 303)


@router.post("/slides/{slide_id}/case/reopen")
def reopen(request: Request, context: OwnContext, user: Reviewer, slide_id: api.RowId, seen: Typed = "") -> Response:
    try:
        cases.reopen_case(context, user, slide_id, cases.Seen.model_construct(seen=seen))
    except CaseConflictError as error:
        return _case_page(request, context, user, slide_id, error)
    return RedirectResponse(f"/slides/{slide_id}/case", 303)


def _case_page(
    request: Request,
    context: Context,
    user: User,
    slide_id: int,
    refusal: HistogateError | None = None,
    typed: Mapping[str, str] | None = None,
) -> Response:
    found = cases.get_case(context, user, slide_id)
    with context.database.read() as connection:
        not_opened = not_opened_by(connection, found.unreviewed_ids, user.name)
        doubts = release_doubts(connection, found.to_release_ids)
    status = 409 if isinstance(refusal, CaseConflictError) else 400 if refusal else 200
    shown = {"not_opened": not_opened, "doubts": doubts, "refusal": refusal, "typed": typed or {}}
    return render(request, "case", status, case=found, max_comment_length=cases.MAX_COMMENT_LENGTH, **shown)
