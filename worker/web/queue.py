"""The queue and the actions on it, in the API and in the console."""

from datetime import timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from worker.operating import actions, overview
from worker.operating.queue_state import ListName, QueueReport
from worker.operating.waiting import Window
from worker.storage.tables import MAX_ID
from worker.web import api
from worker.web.access import Operator, OwnContext, Reviewer, Viewer, referring_page
from worker.web.pages import render

router = APIRouter()

ROWS_OF_ONE_LIST = 100
Skip = Annotated[int, Query(ge=0, le=MAX_ID, description="Leave out so many rows at the start of each list")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most rows of each list")]
Change = Literal["pause", "resume", "try-now"]


class Waiting(BaseModel):
    """For `try-now`. Without either, it means every delivery that waits for its next try."""

    destination: str | None = Field(None, pattern=r"^[^\x00]+$")
    delivery: int | None = Field(None, ge=1, le=MAX_ID)


@router.get("/api/queue")
def get_queue(context: OwnContext, _: Viewer, skip: Skip = 0, limit: Limit = overview.FIRST_ROWS.limit) -> QueueReport:
    """Whether all is well, what waits, workers, destinations, disk, failures and the last two hours' work."""
    with context.database.read() as connection:
        state = overview.queue_state(connection, context.settings, Window(skip, limit))
        return QueueReport(**vars(state), recent=overview.recent_work(connection))


@router.post("/api/queue/{change}", status_code=204)
def change_queue(context: OwnContext, user: Operator, change: Change, which: Annotated[Waiting, Query()]) -> None:
    if change == "try-now":
        actions.try_now(context, user.name, which.destination, which.delivery)
    else:
        actions.set_paused(context, change == "pause", user.name)


@router.get("/queue", include_in_schema=False)
def queue_page(request: Request, context: OwnContext, user: Viewer) -> Response:
    return _render(request, context, user, overview.FIRST_ROWS)


@router.get("/queue/lists/{name}", include_in_schema=False)
def list_page(request: Request, context: OwnContext, user: Viewer, name: ListName, skip: Skip = 0) -> Response:
    return _render(request, context, user, Window(skip, ROWS_OF_ONE_LIST), name)


@router.post("/queue/{change}", include_in_schema=False)
def press_on_queue(
    request: Request, context: OwnContext, user: Operator, change: Change, which: Annotated[Waiting, Query()]
) -> Response:
    change_queue(context, user, change, which)
    return RedirectResponse(referring_page(request) or "/queue", 303)


@router.post("/slides/{slide_id}/{action}", include_in_schema=False)
def press_on_slide(
    request: Request,
    context: OwnContext,
    user: Reviewer,
    slide_id: api.RowId,
    action: api.Action,
    target: Annotated[api.Target, Query()],
) -> Response:
    api.act_on_slide(context, user, slide_id, action, target)
    return RedirectResponse(referring_page(request) or f"/slides/{slide_id}", 303)


def _render(request: Request, context: OwnContext, user: Viewer, window: Window, only: str = "") -> Response:
    state, quiet_period = get_queue(context, user, *window), timedelta(seconds=context.settings.quiet_period_s)
    return render(request, "queue", state=state, window=window, only=only, quiet_period=quiet_period)
