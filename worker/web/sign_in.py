"""Signing in and out."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from worker.auth.tokens import close_session, open_session
from worker.web.access import COOKIE, OwnContext, own_page
from worker.web.pages import render

router = APIRouter(include_in_schema=False)

Wanted = Annotated[str, Query(alias="next")]


@router.get("/sign-in")
def follow_link(request: Request, context: OwnContext, link: str = "", wanted: Wanted = "") -> Response:
    if not link:
        return render(request, "sign_in", has_expired=bool(wanted) and COOKIE in request.cookies)
    return sign_in(request, context, link, wanted)


@router.post("/sign-in")
def sign_in(request: Request, context: OwnContext, token: Annotated[str, Form()] = "", wanted: Wanted = "") -> Response:
    if (session := open_session(context.database, token, request.cookies.get(COOKIE, ""))) is None:
        return render(request, "sign_in", 401, refused=True)
    response = RedirectResponse(own_page(wanted) or "/", 303)
    is_secure = context.settings.console_url.startswith("https:")
    response.set_cookie(COOKIE, session, httponly=True, secure=is_secure)
    return response


@router.post("/sign-out")
def sign_out(request: Request, context: OwnContext) -> Response:
    close_session(context.database, request.cookies.get(COOKIE, ""))
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(COOKIE)
    return response
