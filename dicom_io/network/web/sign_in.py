"""Ways to sign in to a DICOMweb server. Each gives the value of the Authorization header."""

import base64
import time
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import quote_plus

from pydantic import BaseModel, Field, ValidationError

from dicom_io.network.deadline import Deadline
from dicom_io.network.errors import PeerError
from dicom_io.network.web.http import Http

RENEW_AFTER_SHARE = 0.8
UNSTATED_LIFETIME_S = 300
# The server's own description is never shown, because it may quote the secret.
STANDARD_ERRORS = (
    *("invalid_request", "invalid_client", "invalid_grant"),
    *("unauthorized_client", "unsupported_grant_type", "invalid_scope"),
)


class SignIn(Protocol):
    def authorization(self) -> str: ...

    def forget(self) -> bool:
        """The server has rejected the header. True if the next one may be another."""


@dataclass(frozen=True)
class FixedSignIn:
    header: str = field(repr=False)

    def authorization(self) -> str:
        return self.header

    def forget(self) -> bool:
        return False


def bearer(token: str) -> FixedSignIn:
    return FixedSignIn(f"Bearer {token.strip()}")


def basic(user: str, password: str) -> FixedSignIn:
    return FixedSignIn(f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}")


class _Answer(BaseModel):
    access_token: str | None = Field(None, pattern=r"^[!-~]+$")
    expires_in: float | None = None
    error: object = None


@dataclass
class ClientCredentials:
    """OAuth 2.0's client credentials grant (RFC 6749, section 4.4). A token is kept until it nears its end."""

    http: Http
    token_url: str = field(repr=False)
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None
    _token: str = field(default="", init=False, repr=False)
    _renew_at: float = field(default=0, init=False)

    def authorization(self) -> str:
        if not self._token or time.monotonic() >= self._renew_at:
            self._renew()
        return bearer(self._token).header

    def forget(self) -> bool:
        self._token = ""
        return True

    def _renew(self) -> None:
        asked_at, deadline = time.monotonic(), Deadline(self.http.timeout_s)
        form = {"grant_type": "client_credentials", "scope": self.scope}
        own = (quote_plus(self.client_id), quote_plus(self.client_secret))
        with self.http.request("POST", self.token_url, deadline, data=form, auth=own) as reply:
            try:
                answer = _Answer.model_validate_json(reply.content)
            except ValidationError:
                answer = _Answer()
        if reply.status_code != 200 or not answer.access_token:
            cause = f", {answer.error}" if answer.error in STANDARD_ERRORS else ""
            raise PeerError(f"{self.http.who} gave no token (HTTP {reply.status_code}{cause}).")
        self._token = answer.access_token
        self._renew_at = asked_at + RENEW_AFTER_SHARE * (answer.expires_in or UNSTATED_LIFETIME_S)
