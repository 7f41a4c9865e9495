"""Named tokens, one-time sign-in links and browser sessions. Only their hashes are stored."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from pipeline.errors import HistogateError
from worker.storage.database import Database
from worker.storage.history import NotFoundError, record_event
from worker.storage.rows import fetch
from worker.storage.tables import now, tokens

LIFETIMES = {"token": None, "link": timedelta(minutes=15), "session": timedelta(hours=12)}
# Built once: every tile runs it.
_LIVE_TOKEN = select(*tokens.c["name", "role", "kind"]).where(
    tokens.c.sha256 == bindparam("sha256"), tokens.c.expires_at.is_(None) | (tokens.c.expires_at > bindparam("now"))
)


class Role(StrEnum):
    STORE = "store"
    VIEWER = "viewer"
    REVIEWER = "reviewer"
    OPERATOR = "operator"


RANKED = [Role.VIEWER, Role.REVIEWER, Role.OPERATOR]


class User(NamedTuple):
    name: str
    role: Role

    def may(self, needed: str) -> bool:
        """A store token sends images and reads nothing. No other token sends images."""
        if Role.STORE in (self.role, needed):
            return self.role == needed
        return RANKED.index(self.role) >= RANKED.index(Role(needed))


def issue_token(database: Database, user: User, actor: str, kind: str = "token") -> str:
    if not re.fullmatch(r"[\w.@ -]{1,64}", user.name):
        raise HistogateError("A token's name is up to 64 letters, digits, spaces and . _ @ -")
    with database.write() as connection:
        if kind == "token" and connection.scalar(
            select(tokens.c.id).where(tokens.c.name == user.name, tokens.c.kind == kind)
        ):
            raise HistogateError(f"There is a token named {user.name!r} already. Revoke it first.")
        record_event(connection, f"issue {kind}", detail=f"{user.name} as {user.role}.", actor=actor)
        return _add(connection, user, kind)


def revoke_token(database: Database, name: str, actor: str) -> None:
    """Also ends the sessions that were opened with it."""
    with database.write() as connection:
        if not connection.execute(delete(tokens).where(tokens.c.name == name)).rowcount:
            raise NotFoundError(f"There is no token named {name!r}.")
        record_event(connection, "revoke token", detail=name, actor=actor)


class IssuedToken(NamedTuple):
    name: str
    role: str
    created_at: datetime


def list_tokens(connection: Connection) -> list[IssuedToken]:
    issued = select(*tokens.c[IssuedToken._fields]).where(tokens.c.kind == "token")
    return fetch(connection, IssuedToken, issued.order_by(tokens.c.name))


def find_user(connection: Connection, secret: str, *kinds: str) -> User | None:
    found = connection.execute(_LIVE_TOKEN, {"sha256": _hash(secret), "now": now()}).first()
    return User(found.name, Role(found.role)) if found and found.kind in kinds else None


def open_session(database: Database, secret: str, earlier_session: str = "") -> str | None:
    """For a named token, or for a link, which is used up. It takes the place of the browser's earlier session."""
    with database.write() as connection:
        connection.execute(delete(tokens).where(tokens.c.expires_at < now()))
        user = find_user(connection, secret, "token")
        if link := connection.execute(
            delete(tokens).where(tokens.c.sha256 == _hash(secret), tokens.c.kind == "link").returning(tokens)
        ).first():
            user = User(link.name, Role(link.role))
        if user is None or not user.may(Role.VIEWER):
            return None
        _end_session(connection, earlier_session)
        record_event(connection, "sign in", actor=user.name)
        return _add(connection, user, "session")


def close_session(database: Database, secret: str) -> None:
    with database.write() as connection:
        _end_session(connection, secret)


def _end_session(connection: Connection, secret: str) -> None:
    own = delete(tokens).where(tokens.c.sha256 == _hash(secret), tokens.c.kind == "session")
    if name := connection.scalar(own.returning(tokens.c.name)):
        record_event(connection, "sign out", actor=name)


def _add(connection: Connection, user: User, kind: str) -> str:
    secret, lifetime = f"hg_{secrets.token_urlsafe(32)}", LIFETIMES[kind]
    connection.execute(
        insert(tokens).values(
            **user._asdict(), kind=kind, sha256=_hash(secret), expires_at=lifetime and now() + lifetime
        )
    )
    return secret


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode()).hexdigest()
