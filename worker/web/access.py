"""Who is asking, and whether they may."""

import re
from collections.abc import Callable
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from worker.auth.tokens import Role, User, find_user
from worker.context import Context
from worker.storage.history import record_event

COOKIE = "histogate_session"
# Probes come by address, and these hold no patient data.
OPEN_PATHS = {"/healthz", "/readyz", "/metrics"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


async def _site(request: Request) -> Context:
    return request.app.state.context  # type: ignore[no-any-return]


OwnContext = Annotated[Context, Depends(_site)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _user_with(role: Role) -> Callable[..., User]:
    def authorize(request: Request, context: OwnContext, bearer: Bearer) -> User:
        secret, kind = (bearer.credentials, "token") if bearer else (request.cookies.get(COOKIE, ""), "session")
        with context.database.read() as connection:
            user = find_user(connection, secret, kind)
        if user is None:
            raise HTTPException(
                401, "Sign in, or send a token from `histogate token issue`.", {"WWW-Authenticate": "Bearer"}
            )
        request.state.user = user
        require(user, role)
        return user

    return authorize


Viewer = Annotated[User, Depends(_user_with(Role.VIEWER))]
Reviewer = Annotated[User, Depends(_user_with(Role.REVIEWER))]
Operator = Annotated[User, Depends(_user_with(Role.OPERATOR))]
Storer = Annotated[User, Depends(_user_with(Role.STORE))]


def require(user: User, role: Role) -> None:
    if not user.may(role):
        raise HTTPException(403, f"This needs the {role} role, and yours is {user.role}.")


def audit(context: Context, user: User, kind: str, slide_id: int | None = None, detail: str | None = None) -> None:
    with context.database.write() as connection:
        record_event(connection, kind, slide_id, detail, user.name)


def own_page(address: str) -> str | None:
    """The address, if it is a path on this site. Browsers read `//` and `/\\` as another host, and skip tabs."""
    return address if re.fullmatch(r"/(?!/|sign-(in|out))[^\\\x00-\x20]*", address) else None


def referring_page(request: Request) -> str | None:
    """The page of this site on which a link or button was pressed."""
    settings, referer = request.app.state.context.settings, request.headers.get("referer", "")
    for origin in _own_origins(request.headers.get("host", "").lower(), settings.console_url):
        if referer.startswith(f"{origin}/"):
            return own_page(referer.removeprefix(origin))
    return None


def _own_origins(host: str, console_url: str) -> set[str]:
    return {f"http://{host}", f"https://{host}", console_url}


def guard(app: ASGIApp) -> ASGIApp:
    """Plain ASGI, since Starlette's middleware for functions would cost more than most tiles do."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Scripts and styles hold no patient data, so a browser may keep them and ask whether they changed.
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(HEADERS | {"Cache-Control": caching})
            await send(message)

        refusal = _refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or app)(scope, receive, send_with_headers)

    return guarded


def _refusal(request: Request) -> Response | None:
    """Turns away other sites' pages: by the Host header against DNS rebinding, by the origin against forged forms."""
    settings, headers = request.app.state.context.settings, request.headers
    host = headers.get("host", "").lower()
    own_names = {"localhost", "127.0.0.1", "::1", urlsplit(settings.console_url).hostname}
    own_origins = _own_origins(host, settings.console_url)
    is_foreign = headers.get("origin", f"http://{host}") not in own_origins or headers.get("sec-fetch-site") in (
        "cross-site",
        "same-site",
    )
    if request.scope["path"] not in OPEN_PATHS and re.sub(r":\d+$", "", host).strip("[]") not in own_names:
        return PlainTextResponse("This host name is not ours. Set public_url to the address that people open.", 400)
    if request.method not in ("GET", "HEAD") and is_foreign:
        return PlainTextResponse("Requests from other sites are refused.", 403)
    return None
