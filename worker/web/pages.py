"""The console's pages."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.templating import Jinja2Templates
from jinja2 import Environment, PackageLoader

from pipeline.findings import DISCLAIMER, Verdict
from pipeline.model.card import Label
from worker.results.cases import load_steps, release_doubts
from worker.results.formats import duration
from worker.storage.states import Status
from worker.storage.tables import now
from worker.web import api, labeling
from worker.web.access import OwnContext, Viewer
from worker.web.viewer_link import viewer_link
from worker.web.viewing import Viewed

router = APIRouter(include_in_schema=False)


def _local_time(moment: datetime, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return moment.astimezone().strftime(pattern)


def _age(moment: datetime) -> str:
    return duration(max(0, (now() - moment).total_seconds()))


environment = Environment(
    loader=PackageLoader("worker.web"),
    autoescape=True,
    trim_blocks=True,
    finalize=lambda shown: "" if shown is None else shown,
)
environment.filters.update(duration=duration, time=_local_time, age=_age, as_dict=asdict)
environment.tests.update(ahead=lambda moment: moment > now())
environment.globals.update(disclaimer=DISCLAIMER, role_for=api.role_for, statuses=list(Status), verdicts=list(Verdict))
environment.globals.update(labels=list(Label))
templates = Jinja2Templates(env=environment)


def render(request: Request, page: str, status_code: int = 200, **values: Any) -> Response:
    values["user"] = getattr(request.state, "user", None)
    return templates.TemplateResponse(request, f"{page}.html", values, status_code)


@router.get("/slides/{slide_id}")
def slide(request: Request, context: OwnContext, user: Viewer, viewed: Viewed) -> Response:
    record, view = viewed
    places, has_archive = labeling.list_places(context, user, record.id), bool(context.settings.archives)
    viewer_url = viewer_link(context.settings.viewer_url or "", record)
    with context.database.read() as connection:
        steps, doubts = load_steps(connection, record.id), release_doubts(connection, [record.id])
    shown = {"view": view, "places": places, "has_archive": has_archive, "viewer_url": viewer_url, "steps": steps}
    return render(request, "slide", 200, slide=record, doubts=doubts, **shown)


@router.get("/labels")
def labels(request: Request, context: OwnContext, user: Viewer) -> Response:
    return render(request, "labels", **vars(labeling.get_labels(context, user)))
