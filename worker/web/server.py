"""The HTTP server: console, API, DICOMweb and probes."""

import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlencode

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from pipeline.errors import HistogateError
from worker.context import Context
from worker.operating.actions import ActionError
from worker.results.filters import explain_problems
from worker.review.annotations import LabelConflictError
from worker.review.sign_offs import CaseConflictError
from worker.storage.history import NotFoundError
from worker.viewing.open_scans import OpenScans, PixelsGoneError
from worker.web import (
    api,
    case_pages,
    cases,
    diagnoses,
    health,
    labeling,
    pages,
    queue,
    sign_in,
    stow,
    versions,
    viewing,
)
from worker.web.access import OPEN_PATHS, guard, referring_page

STATUS_OF_ERROR: dict[type[Exception], int] = {
    NotFoundError: 404,
    ActionError: 409,
    CaseConflictError: 409,
    LabelConflictError: 409,
    PixelsGoneError: 410,
}


def create_app(context: Context, ready: Callable[[], None] = lambda: None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        ready()
        yield

    # The interactive pages would load scripts from the internet.
    app = FastAPI(
        title="Histogate",
        version=version("histogate"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.context, app.state.open_scans = context, OpenScans(context)
    app.add_middleware(guard)
    # The routes of single actions come before the API's route for all the others.
    for module in (viewing, labeling, api, cases, diagnoses, stow, health, sign_in, pages, case_pages, queue, versions):
        app.include_router(module.router)
    app.mount("/static/leaflet", StaticFiles(packages=[("xstatic.pkg.leaflet", "data")]))
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (HTTPException, RequestValidationError, HistogateError, OperationalError):
        app.add_exception_handler(kind, _explain)
    return app


def serve_console(context: Context, ready: Callable[[], None]) -> None:
    settings, tls = context.settings, context.settings.http_tls
    family = socket.AF_INET6 if ":" in settings.http_host else socket.AF_INET
    try:
        listening = socket.create_server((settings.http_host, settings.http_port), family=family)
    except OSError as error:
        raise HistogateError(
            f"Cannot serve HTTP on {settings.http_host}:{settings.http_port}: {os.strerror(error.errno or 0)}."
        ) from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(context, ready), log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=2
    )
    config.load()
    config.ssl = tls.context(server=True) if tls else None
    uvicorn.Server(config).run([listening])


def _explain(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, message = 400, explain_problems(error.errors())
    elif isinstance(error, OperationalError):
        status, message = 503, "The database cannot be reached."
    else:
        status, message = STATUS_OF_ERROR.get(type(error), 400), str(error)
    path, came_from = request.scope["path"], referring_page(request)
    is_page = not path.startswith(("/api/", "/dicom-web/"))
    # A download link leads a browser into the API.
    is_browsing = "text/html" in request.headers.get("accept", "") and "authorization" not in request.headers
    if path in OPEN_PATHS or not (is_page or (is_browsing and request.method == "GET")):
        return JSONResponse({"detail": message}, status, headers)
    if status != 401:
        return pages.render(request, "error", status, message=message, back=came_from)
    asked = f"{path}?{request.url.query}".removesuffix("?") if request.method == "GET" else "/"
    wanted = asked if is_page and request.method == "GET" else came_from or asked
    return RedirectResponse("/sign-in" if wanted == "/" else f"/sign-in?{urlencode({'next': wanted})}", 303)
